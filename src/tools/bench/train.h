// `bench train`: where the time of a training step goes.
#pragma once

#include <optional>

#include "device/host_check.h"
#include "tools/bench/report.h"

namespace propane::tools::bench {

struct TrainBenchOptions {
  std::optional<int64_t> runs;  // The default is 10, or 1 on an emulated engine.
  bool small = false;           // It shrinks the chains that find the peak.
  // It is shown where the session itself has no engine.
  std::optional<double> predicted_engine_ms;
};

class TrainBench {
 public:
  // Draws the request's batch, and works out its gradient on the host in fp32. Make it before the
  // session that is to be timed, so that the two are never in memory together.
  TrainBench(runtime::WeightStore& weights, const compiler::Request& request);

  // Call it once. `session` is on the same weights, which do not change. A device failure is a row.
  Report run(runtime::Session& session, const Subject& subject,
             const TrainBenchOptions& options) const;

 private:
  void measure(runtime::Session& session, const TrainBenchOptions& options, Report& report) const;

  device::HostCheck check_;
};

}  // namespace propane::tools::bench
