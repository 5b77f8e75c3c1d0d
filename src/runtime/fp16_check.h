// Whether the engine's fp16 holds one model's results. The self-check proves the programs on tame
// weights, and the gauges see overflow, but neither sees a model's own values being rounded away.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "runtime/session.h"

namespace propane::runtime {

class Fp16Check {
 public:
  static constexpr int64_t kMostTokens = 128;

  // Runs `tokens`, at most a row of real data, and as many random ones on the host in fp32. It
  // keeps next to no memory, so make it before the session that it is to judge, whose `options`
  // these are.
  Fp16Check(const graph::Model& model, TensorSet& weights, const compiler::Options& options,
            const ReadFrozen& read_frozen, const std::vector<int32_t>& tokens);

  // Empty if the session agrees with the host, and else what is wrong.
  [[nodiscard]] std::string judge(Session& session) const;

 private:
  struct Results {
    std::vector<float> losses;
    std::vector<std::vector<float>> gradients;  // A sketch of each of matrices_, or none.
  };
  [[nodiscard]] Results run(Session& session, int64_t seq) const;

  std::array<std::vector<int32_t>, 2> rows_;
  int64_t seq_;
  double loss_tolerance_;
  std::vector<graph::Parameter> matrices_;  // Whose gradients are compared.
  Results want_;
};

}  // namespace propane::runtime
