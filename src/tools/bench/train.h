// `bench train`: where the time of a training step goes.
#pragma once

#include <optional>
#include <vector>

#include "runtime/session.h"
#include "tools/bench/report.h"

namespace propane::tools::bench {

struct TrainBenchOptions {
  std::optional<int64_t> runs;  // Empty for 10, or 1 of whatever is emulated.
  bool small = false;           // Of the chains that find the peak.
  // Shown where the session itself has no engine.
  std::optional<double> predicted_engine_ms;
};

class TrainBench {
 public:
  // Draws a batch of options.rows, and works out its gradient on the host in fp32. Make it before
  // the session that is to be timed, so that the two are never in memory together.
  TrainBench(const graph::Model& model, runtime::TensorSet& weights, int64_t vocabulary,
             compiler::Options options, const runtime::ReadFrozen& read_frozen);

  // Once. `session` is on the same weights, which stay as they are. A device's failure is a row.
  Report run(runtime::Session& session, const Subject& subject, const TrainBenchOptions& options);

 private:
  [[nodiscard]] runtime::Batch batch() const { return {tokens_, targets_}; }
  // Returns a loss scale that does not overflow.
  float check_gradient(runtime::Session& session, Report& report);
  void measure(runtime::Session& session, const TrainBenchOptions& options, Report& report);

  std::vector<graph::Parameter> parameters_;
  int64_t rows_;
  std::vector<int32_t> tokens_, targets_;
  double loss_ = 0;
  double norm_ = 0;
  std::optional<runtime::TensorSet> gradients_;
};

}  // namespace propane::tools::bench
