// The training loop.
#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <optional>

#include "base/notice.h"
#include "train/learning_rate.h"
#include "train/metrics.h"
#include "train/optimizer.h"
#include "train/rows.h"
#include "train/state.h"

namespace propane::train {

class Ranks;

struct Settings {
  int64_t batch_size = 4;  // Each rank takes this many rows.
  int64_t accum = 1;
  LearningRateSchedule schedule;
  Optimizer optimizer = Optimizer::kAdamW;
  std::array<double, 2> betas = {0.9, 0.95};  // These are AdamW's.
  double weight_decay = 0.1;
  double clip = 1;  // 0 turns clipping off.
  bool shuffle = true;
  int64_t seed = 0;
  // An interval of 0 means only at the last step.
  int64_t save_every = 500;
  std::optional<int64_t> eval_every;  // The default is a tenth of the run.
  int64_t patience = 0;  // The run ends after so many validations with no new best, unless it is 0.
  int64_t sample_every = 0;      // 0 turns sampling off.
  int64_t val_tokens = 1 << 18;  // One validation reads at most this many; 0 reads all.

  [[nodiscard]] std::optional<uint64_t> order() const {
    return shuffle ? std::optional<uint64_t>(seed) : std::nullopt;
  }

  [[nodiscard]] bool is_out_of_patience(const Progress& progress) const {
    return patience > 0 && progress.best && progress.best->validations_since >= patience;
  }

  // Returns how many of `windows` a validation reads.
  [[nodiscard]] int64_t val_windows(const data::Windows& windows) const {
    if (val_tokens == 0) return windows.size();
    return std::clamp<int64_t>(val_tokens / windows.mean_length(), 1, windows.size());
  }
};

struct Hooks {
  Notify notify = ignore_notice;
  std::function<void(const StepRecord&)> on_step = [](const StepRecord&) {};
  ShouldStop should_stop = never_stop;
};

struct Job {
  Settings settings;
  int64_t steps = 0;  // The whole run has this many.
  data::Windows train;
  std::optional<data::Windows> validation;
  std::function<void(const State&)> save;
  std::function<void(const State&)> save_best = [](const State&) {};
  // Samples from the weights, which it must not change. Returns nothing if it is stopped or fails.
  std::function<std::optional<Sample>()> sample;
  std::function<std::optional<double>()> read_watts;  // It reads engine power, and may be null.
  Ranks* ranks = nullptr;                             // It is null if this process trains alone.
  bool has_fallback = false;  // The caller has another device to go on with, if this one fails.
  // An error appends these to its advice, to say how the caller's user does each.
  std::string how_to_resume, how_to_restart;
};

// After the last two, the caller may go on with another session.
enum class Outcome { kFinished, kStopped, kNeedsFallback, kOutgrown };

// Takes `state` on to job.steps or the end of its patience, and saves it when it finishes, is
// stopped, or meets a failure or a limit of the device. A step is applied whole or not at all.
// `session` must be on state.weights; the loss is scaled if state.progress.loss_scale is set.
Outcome run(const Job& job, runtime::Session& session, State& state, MetricsLog& metrics,
            const Hooks& hooks);
// Every rank but rank 0 runs this. It takes the same steps, with no log, sample or save.
Outcome follow(const Job& job, runtime::Session& session, State& state, const Hooks& hooks);

}  // namespace propane::train
