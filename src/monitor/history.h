// What metrics.jsonl says of a run, in bounded memory.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "monitor/series.h"
#include "train/metrics.h"

namespace propane::monitor {

struct History {
  static constexpr size_t kMaxSamples = 16;

  // Takes any bytes. A line that is no step's is counted, and a field that is no number is left
  // out.
  void add_line(std::string_view line);

  int64_t first_step = 0;
  int64_t step = 0;  // This is the last step.
  int64_t lines = 0;
  int64_t bad_lines = 0;  // Such a line is not JSON, has no step, or has an earlier one.
  int64_t first_bad_line = 0;
  int64_t lost_losses = 0;  // These losses were logged, but not as finite numbers.
  bool last_loss_lost = false;
  double overflows = 0;

  Series loss, val_loss, learning_rate, grad_norm, loss_scale;
  Series tokens_per_s, step_ms, engine_ms, host_ms, optimizer_ms;
  Series pause_ms;  // A pause between steps covers validating, sampling and saving.
  Series peak_memory_bytes, engine_watts;

  struct StepSample : train::Sample {
    int64_t step = 0;
  };
  std::vector<StepSample> samples;  // They are evenly spread, from the first to the latest.
  int64_t samples_seen = 0;
  int64_t sample_stride = 1;

  [[nodiscard]] bool empty() const { return lines == bad_lines; }
  [[nodiscard]] std::optional<double> seconds_spent() const;
  // The estimate uses the recent speed, and the whole run's share of pauses.
  [[nodiscard]] std::optional<double> seconds_left(int64_t steps) const;
};

// Tells whether `line` is a whole JSON object, and not the start of one.
bool is_whole_line(std::string_view line);

}  // namespace propane::monitor
