// A run's numbers as people read them, the same in the dashboard and the report.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "monitor/run_reader.h"

namespace propane::monitor {

std::string loss_text(double loss);         // "1.734"
std::string short_text(double value);       // "0.0031", "38.4k"
std::string count_text(double count);       // "38,400"
std::string bytes_text(double bytes);       // "2.34 GB"
std::string ms_text(double ms);             // "20.1 ms", "1.50 s"
std::string duration_text(double seconds);  // "3m05s"

// Says where a recent step's time went.
struct StepPart {
  enum Kind { kEngine, kHost, kOptimizer } kind;
  std::string_view name;  // The emulator's time is never called the engine's.
  double ms;
};
std::vector<StepPart> parts_of_a_step(const RunView& run);

// Maps values to 0 at `low` and 1 at `high`.
class Scale {
 public:
  // Widens an empty range. With `may_be_log`, it is logarithmic if the range is wide and positive.
  Scale(double low, double high, bool may_be_log = false);

  [[nodiscard]] double position(double value) const;
  [[nodiscard]] bool is_log() const { return is_log_; }
  // Returns about `count` round values within the range.
  [[nodiscard]] std::vector<double> ticks(int count) const;

 private:
  bool is_log_;
  double low_, high_;
};

}  // namespace propane::monitor
