// The training loop.
#pragma once

#include <algorithm>
#include <functional>
#include <optional>

#include "base/notice.h"
#include "train/learning_rate.h"
#include "train/metrics.h"
#include "train/rows.h"
#include "train/state.h"

namespace propane::train {

class Ranks;

struct Settings {
  int64_t batch_size = 4;  // Of each rank.
  int64_t accum = 1;
  LearningRateSchedule schedule;
  double weight_decay = 0.1;
  double clip = 1;  // 0 for none.
  bool shuffle = true;
  int64_t seed = 0;
  // 0 for the last step only.
  int64_t save_every = 500;
  int64_t eval_every = 500;
  int64_t sample_every = 0;      // 0 for never.
  int64_t val_tokens = 1 << 18;  // The most that one validation reads; 0 for all.

  // How many of those windows a validation reads.
  [[nodiscard]] int64_t val_windows(const data::Windows& windows) const {
    if (val_tokens == 0) return windows.size();
    return std::clamp<int64_t>(val_tokens / windows.seq(), 1, windows.size());
  }
};

struct Hooks {
  Notify notify = ignore_notice;
  std::function<void(const StepRecord&)> on_step = [](const StepRecord&) {};
  ShouldStop should_stop = never_stop;
};

struct Job {
  Settings settings;
  int64_t steps = 0;  // Of the whole run.
  data::Windows train;
  std::optional<data::Windows> validation;
  std::function<void(const State&)> save;
  // From the weights as they are, which it must not change. Empty if it was stopped or has failed.
  std::function<std::optional<Sample>()> sample;
  std::function<std::optional<double>()> read_watts;  // Of the engine. May be null.
  Ranks* ranks = nullptr;                             // Null for this process alone.
  // An error appends these to its advice, to say how the caller's user does each.
  std::string how_to_resume, how_to_restart;
};

enum class Outcome { kFinished, kStopped };

// Takes `state` on to job.steps, and saves it when it finishes, is stopped, or meets a failure or a
// limit of the device. A step is applied whole or not at all. `session` must be on state.weights;
// the loss is scaled if state.progress.loss_scale is set.
Outcome run(const Job& job, runtime::Session& session, State& state, MetricsLog& metrics,
            const Hooks& hooks);
// The part of every rank but rank 0: the same steps, with no log, sample or save.
Outcome follow(const Job& job, runtime::Session& session, State& state, const Hooks& hooks);

}  // namespace propane::train
