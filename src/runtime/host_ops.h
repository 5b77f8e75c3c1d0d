// Binds each op of the IR to its host kernel.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "compiler/schedule.h"
#include "kernels/convert.h"
#include "kernels/rope.h"
#include "runtime/kv_cache.h"

namespace propane::runtime {

// What changes from one run of a schedule to the next.
struct PassState {
  float seed = 1;          // The gradient of the loss of each token.
  bool first_pass = true;  // Of a step: the gradients are still the last step's.
  bool backward = false;   // The pass goes on to the gradients.
  int64_t position = 0;    // Of the first token, when decoding.
  int64_t tokens = 0;      // How many are not padding, when decoding.

  [[nodiscard]] kernels::Write write_for(const compiler::View& view) const {
    const bool adds =
        view.space == compiler::Space::kGradients && !(view.first_write && first_pass);
    return adds ? kernels::Write::kAdd : kernels::Write::kAssign;
  }
};

using Task = std::function<void(const PassState&)>;
using Matrices = std::vector<kernels::Matrix>;

class HostOps {
 public:
  // With a cache, the tokens of a pass continue the sequence in it.
  HostOps(int64_t seq, KvCache* cache) : seq_(seq), cache_(cache) {}

  // `in` and `out` are the call's views.
  Task bind(const compiler::HostCall& call, const Matrices& in, const Matrices& out);

 private:
  Task bind_op(const compiler::HostCall& call, const Matrices& in, const Matrices& out);
  Task bind_rope(const graph::Rope& op, kernels::Matrix x, kernels::Matrix y);

  int64_t seq_;
  KvCache* cache_;
  std::map<std::vector<float>, std::shared_ptr<const kernels::RopeTable>> rope_tables_;
};

}  // namespace propane::runtime
