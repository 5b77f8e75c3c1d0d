// metrics.jsonl: a line for each step.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace propane::train {

// What the model wrote, with the weights of some step.
struct Sample {
  std::string prompt;
  std::string text;  // Without the prompt.
};

struct StepRecord {
  int64_t step = 0;
  double loss = 0;
  double learning_rate = 0;
  double grad_norm = 0;  // Before clipping.
  double step_ms = 0;
  double tokens_per_s = 0;
  // Parts of step_ms. The engine may work while the host does.
  std::optional<double> engine_ms;
  double host_ms = 0;
  double optimizer_ms = 0;
  std::optional<double> network_ms;  // Waiting for the other ranks' gradients.
  double pause_ms = 0;               // Since the last record, outside step_ms.
  int64_t peak_memory_bytes = 0;
  std::optional<double> engine_watts;
  std::optional<double> loss_scale;  // At which the step was applied.
  int overflows = 0;                 // Attempts thrown away before that.
  std::optional<double> val_loss;
  std::optional<Sample> sample;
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
