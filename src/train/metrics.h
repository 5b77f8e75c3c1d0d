// metrics.jsonl: a line for each step.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace propane::train {

// Holds what the model wrote with the weights of some step.
struct Sample {
  std::string prompt;
  std::string text;  // It leaves out the prompt.
};

struct StepRecord {
  int64_t step = 0;
  double loss = 0;
  double learning_rate = 0;
  double grad_norm = 0;  // The norm is taken before clipping.
  double step_ms = 0;
  double tokens_per_s = 0;
  // These are parts of step_ms. The engine may work while the host does.
  std::optional<double> engine_ms;
  double host_ms = 0;
  double optimizer_ms = 0;
  std::optional<double> network_ms;  // This is the wait for the other ranks' gradients.
  double pause_ms = 0;               // This is the time outside step_ms since the last record.
  int64_t peak_memory_bytes = 0;
  std::optional<double> engine_watts;
  std::optional<double> loss_scale;  // The step was applied at this scale.
  int overflows = 0;                 // This many attempts at the step were thrown away.
  std::optional<double> val_loss;
  std::optional<double> initial_val_loss;  // Only step 1 has it.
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
  // Use this for a step whose validation was cut short, and finished after resuming.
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
