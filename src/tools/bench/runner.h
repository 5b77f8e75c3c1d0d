// A chain made ready to run, on an engine or on the CPU.
#pragma once

#include <memory>
#include <optional>

#include "base/precision.h"
#include "engine/sketch.h"
#include "tools/bench/chain.h"

namespace propane::tools::bench {

// Any call may throw DeviceError.
class Runner {
 public:
  virtual ~Runner() = default;
  // Only this is timed. It stages no input and reads no output.
  virtual void run() = 0;
  // Returns the output's error, and wipes the output so that a call which does nothing fails.
  virtual double check(const ChainData& data) = 0;

  std::optional<double> compile_ms;
  double weight_bytes = 0;  // A run reads this much of the matrix.
};

engine::Sketch sketch_of(const Chain& chain, const ChainData& data);

std::unique_ptr<Runner> engine_runner(const Chain& chain, const ChainData& data,
                                      engine::Engine& engine);
// A convolution is a GEMM on channel-first data, and input weights are converted in every run.
std::unique_ptr<Runner> cpu_runner(const Chain& chain, const ChainData& data, Precision precision);

}  // namespace propane::tools::bench
