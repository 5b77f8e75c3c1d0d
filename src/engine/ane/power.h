// The Neural Engine's power, from Apple's IOReport library, which needs no root.
#pragma once

#include <chrono>
#include <memory>
#include <optional>

namespace propane::engine {

class PowerMeter {
 public:
  using Clock = std::chrono::steady_clock;

  // Returns null if the system has no such library, or it lacks a symbol, or it refuses. Tests give
  // one library that stands in for both IOReport and CoreFoundation.
  static std::unique_ptr<PowerMeter> open(const char* stand_in = nullptr);
  virtual ~PowerMeter() = default;

  // Returns the mean power of all processes since the last reading, in watts. Returns nothing if
  // that reading was under a second ago, or if the counters have not moved since.
  virtual std::optional<double> read(Clock::time_point now) = 0;
};

}  // namespace propane::engine
