// The benchmarks that are lists of chains.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tools/bench/chain.h"
#include "tools/bench/report.h"

namespace propane::tools::bench {

struct Sweep {
  // Says what a sweep's table shows beside the times.
  enum class Focus { kArithmetic, kCompiling, kStreaming, kSpeedup };

  std::string_view name;
  std::string_view title;
  Focus focus;
  std::vector<Chain> (*chains)(bool on_cpu);
};

std::span<const Sweep> sweeps();

struct SweepOptions {
  bool small = false;
  std::optional<int64_t> runs;
  std::chrono::seconds patience{300};
  // With a job appended, these arguments make this program call run_sweep_job() with these options.
  std::vector<std::string> job_arguments;
  std::function<void(int64_t done, int64_t total)> on_progress;
};

// Every chain runs in a child process.
Report run_sweep(const Sweep& sweep, const Subject& subject, const SweepOptions& options);
// A child process runs this. Throws Error if `job` names no chains.
void run_sweep_job(const Sweep& sweep, const Subject& subject, const SweepOptions& options,
                   const std::string& job);

// Returns the best rate of two short chains, in this process. Throws DeviceError.
double measure_peak_tflops(const Subject& subject, bool small);

}  // namespace propane::tools::bench
