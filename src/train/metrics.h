// metrics.jsonl: a line for each step.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace propane::train {

struct StepRecord {
  int64_t step = 0;
  double loss = 0;
  double learning_rate = 0;
  double grad_norm = 0;  // Before clipping.
  double step_ms = 0;
  double tokens_per_s = 0;
  std::optional<double> loss_scale;  // At which the step was applied.
  int overflows = 0;                 // Attempts thrown away before that.
  std::optional<double> val_loss;
};

// Every failure throws Error.
class MetricsLog {
 public:
  // Drops whatever follows the line of `last_step`: those steps will be taken again.
  MetricsLog(std::filesystem::path path, int64_t last_step);
  ~MetricsLog();
  MetricsLog(const MetricsLog&) = delete;
  MetricsLog& operator=(const MetricsLog&) = delete;

  void append(const StepRecord& record);
  // For a step whose validation was cut short, and finished after resuming.
  void add_val_loss(int64_t step, double val_loss);
  // Call before a checkpoint, so that no power cut leaves the log behind it.
  void sync() const;

 private:
  void reopen();
  [[noreturn]] void fail() const;

  std::filesystem::path path_;
  int fd_ = -1;
};

}  // namespace propane::train
