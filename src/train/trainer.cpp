#include "train/trainer.h"

#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <utility>

#include "base/refusal.h"
#include "base/rng.h"
#include "model/weights.h"
#include "train/distributed/agreement.h"
#include "train/distributed/gradient_sum.h"
#include "train/distributed/ranks.h"

namespace propane::train {
namespace {

using Clock = std::chrono::steady_clock;

int64_t peak_memory_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
#ifdef __APPLE__
  return usage.ru_maxrss;
#else
  return int64_t{usage.ru_maxrss} * 1024;
#endif
}

class Trainer {
 public:
  Trainer(const Job& job, runtime::Session& session, State& state, MetricsLog* metrics,
          const Hooks& hooks)
      : job_(job),
        settings_(job.settings),
        session_(session),
        state_(state),
        progress_(state.progress),
        metrics_(metrics),
        hooks_(hooks),
        ranks_(job.ranks != nullptr ? *job.ranks : alone_),
        at_once_(Rows::batches_at_once(job.train, settings_.batch_size, settings_.accum)),
        rows_(settings_.batch_size, session.schedule().decisions.request.seq, at_once_) {
    if (ranks_.size() > 1) sum_.emplace(ranks_, session);
  }

  Outcome run() {
    if (!ranks_.leads()) return take_steps();
    try {
      const Outcome outcome = take_steps();
      save();
      return outcome;
    } catch (const DeviceError& failure) {
      // A stop gives up on a call that has stalled, which the session takes for a failure.
      if (ranks_.size() == 1 && !applying_ && (job_.has_fallback || hooks_.should_stop())) {
        hooks_.notify(failure.what());
        save();
        return hooks_.should_stop() ? Outcome::kStopped : Outcome::kNeedsFallback;
      }
      throw DeviceError("{}; {}", failure.what(), rescue());
    } catch (const Error& failure) {
      if (!beyond_device_) throw;
      rethrow_as(failure, fmt::format("{}; {}", failure.what(), rescue()));
    }
  }

 private:
  // Tells a session's errors from those of saving and logging.
  template <class Work>
  std::invoke_result_t<Work> on_device(const Work& work) {
    try {
      return work();
    } catch (const Error&) {
      beyond_device_ = true;
      throw;
    }
  }

  Outcome take_steps() {
    if (is_outgrown()) return Outcome::kOutgrown;
    if (awaits_validation()) {
      if (!validate()) return Outcome::kStopped;
      if (ranks_.leads()) metrics_->add_val_loss(progress_.step, *progress_.val_loss);
    } else if (progress_.val_loss && !progress_.best) {
      compare_with_best();  // A checkpoint need not name a best step.
    }
    while (!is_over()) {
      std::optional<StepRecord> record = take_step();
      if (!record) return Outcome::kStopped;
      const bool outgrown = is_outgrown();
      try {
        if (!outgrown && awaits_validation() && validate()) record->val_loss = progress_.val_loss;
        if (ranks_.leads() && settings_.sample_every > 0 && is_due(settings_.sample_every)) {
          record->sample = job_.sample();
        }
      } catch (...) {
        log(*record);  // The step was applied, so it is logged come what may.
        throw;
      }
      log(*record);
      hooks_.on_step(*record);
      if (outgrown) return Outcome::kOutgrown;
      if (awaits_validation()) return Outcome::kStopped;
      if (!is_due(settings_.save_every)) continue;
      if (ranks_.leads()) save();
      if (ranks_.size() > 1) realign();
    }
    return Outcome::kFinished;
  }

  bool is_outgrown() { return ranks_.any(session_.is_outgrown()); }

  void realign() {
    if (have_same_weights(ranks_, state_)) return;
    hooks_.notify(
        fmt::format("step {}: the ranks' weights have drifted apart, as on unlike processors; all "
                    "take rank 0's",
                    progress_.step));
    share_state(ranks_, state_);
    session_.weights().refresh();
  }

  void log(StepRecord& record) {
    if (!ranks_.leads()) return;
    const Clock::time_point now = Clock::now();
    const std::chrono::duration<double, std::milli> elapsed = now - std::exchange(logged_, now);
    record.pause_ms = std::max(elapsed.count() - record.step_ms, 0.0);
    record.peak_memory_bytes = peak_memory_bytes();
    if (job_.read_watts) record.engine_watts = job_.read_watts();
    metrics_->append(record);
  }

  // Returns nothing, and changes nothing, if it was stopped.
  std::optional<StepRecord> take_step() {
    const auto start = Clock::now();
    const runtime::Times before = session_.timeline().times();
    const double waited_ms = sum_ ? sum_->waited_ms() : 0;
    StepRecord record{.step = progress_.step + 1};
    std::optional<LossScale> scale = progress_.loss_scale;
    const std::optional<Gradient> gradient = find_sound_gradient(scale, record);
    if (!gradient) return std::nullopt;

    record.learning_rate = settings_.schedule.at(record.step, job_.steps);
    applying_ = true;
    apply({.step = record.step,
           .learning_rate = static_cast<float>(record.learning_rate),
           .weight_decay = static_cast<float>(settings_.weight_decay),
           .clip = static_cast<float>(settings_.clip),
           .beta1 = static_cast<float>(settings_.betas[0]),
           .beta2 = static_cast<float>(settings_.betas[1]),
           .optimizer = settings_.optimizer},
          gradient->report.norm, session_, state_.first_moments, state_.second_moments);
    applying_ = false;
    if (scale) {
      record.loss_scale = scale->value;
      scale->observe(gradient->report.range_used);
    }
    record.loss = gradient->loss.mean();
    record.grad_norm = gradient->report.norm;
    if (record.step == 1) record.initial_val_loss = progress_.initial_val_loss;
    progress_.step = record.step;
    progress_.loss = record.loss;
    progress_.val_loss.reset();
    progress_.loss_scale = scale;

    const std::chrono::duration<double> elapsed = Clock::now() - start;
    record.step_ms = 1000 * elapsed.count();
    record.tokens_per_s = static_cast<double>(gradient->tokens) / elapsed.count();
    const runtime::Times times = session_.timeline().times() - before;
    if (times.engine_ms > 0) record.engine_ms = times.engine_ms;
    record.host_ms = times.host_ms;
    record.optimizer_ms = times.optimizer_ms;
    if (sum_) record.network_ms = sum_->waited_ms() - waited_ms;
    return record;
  }

  // Lowers `scale` until the step's gradient does not overflow.
  std::optional<Gradient> find_sound_gradient(std::optional<LossScale>& scale, StepRecord& record) {
    for (;; ++record.overflows) {
      const float factor = scale ? scale->value : 1;
      const auto gradient = on_device([&] { return find_gradient(record.step, factor); });
      if (!gradient) return std::nullopt;
      const auto& [loss, report, tokens] = *gradient;
      if (!std::isfinite(loss.sum)) diverge("the loss is", record.step);
      if (!report.overflowed() && std::isfinite(report.norm)) return gradient;
      if (!scale && !report.overflowed()) diverge("the gradient is", record.step);
      if (!scale || !scale->lower(report.range_used)) {
        beyond_device_ = true;
        std::vector remedies = {advise("leave out", Setting::kNoScaling)};
        if (scale) remedies = {advise("lower", Setting::kLearningRate), {Setting::kDevice, "cpu"}};
        throw Refusal(fmt::format("step {}: the gradient overflows the engine at a loss scale of "
                                  "{}, and was not applied",
                                  record.step, double{factor}),
                      remedies);
      }
      hooks_.notify(fmt::format("step {} overflowed at a loss scale of {}; redoing it at {}",
                                record.step, double{factor}, double{scale->value}));
    }
  }

  std::optional<Gradient> find_gradient(int64_t step, float loss_scale) {
    runtime::Loss loss;
    const int64_t tokens_before = rows_.tokens_read();
    // Dropout counts its streams down, since the seed's other uses count theirs up.
    session_.begin_step(loss_scale, Rng(settings_.seed, -step).next());
    for (int64_t i = (step - 1) * settings_.accum, end = i + settings_.accum; i < end;
         i += at_once_) {
      const int64_t first_row = (i * ranks_.size() + ranks_.rank()) * settings_.batch_size;
      const runtime::Batch batch =
          rows_.draw(job_.train, settings_.order(), first_row, std::min(at_once_, end - i),
                     ranks_.size() * settings_.batch_size);
      if (ranks_.any(hooks_.should_stop())) return std::nullopt;
      const bool is_last = i + at_once_ >= end;
      loss += sum_ && is_last ? sum_->accumulate(batch) : session_.accumulate(batch);
    }
    const int64_t tokens = rows_.tokens_read() - tokens_before;
    return sum_ ? sum_->finish_step(loss, tokens) : Gradient{loss, session_.finish_step(), tokens};
  }

  [[nodiscard]] bool is_over() const {
    return progress_.step >= job_.steps || settings_.is_out_of_patience(progress_);
  }

  [[nodiscard]] bool is_due(int64_t every) const {
    return is_over() || (every > 0 && progress_.step % every == 0);
  }

  [[nodiscard]] bool awaits_validation() const {
    const int64_t tenth = std::max<int64_t>((job_.steps + 5) / 10, 1);
    return job_.validation && !progress_.val_loss && is_due(settings_.eval_every.value_or(tenth));
  }

  // Returns false if it was stopped.
  bool validate() {
    const data::Windows& windows = *job_.validation;
    const int64_t count = settings_.val_windows(windows);
    const auto shares = on_device([&] {
      return ranks_.gather(rows_.evaluate(session_, windows, count, hooks_.should_stop,
                                          ranks_.rank(), ranks_.size()));
    });
    runtime::Loss loss;
    for (const std::optional<runtime::Loss>& share : shares) {
      if (!share) return false;
      loss += *share;
    }
    if (!std::isfinite(loss.sum)) diverge("the validation loss is", progress_.step);
    progress_.val_loss = loss.mean();
    if (progress_.step == 0) progress_.initial_val_loss = progress_.val_loss;
    compare_with_best();
    return true;
  }

  void compare_with_best() {
    if (progress_.step == 0) return;
    if (progress_.best && progress_.best->val_loss <= *progress_.val_loss) {
      ++progress_.best->validations_since;
      return;
    }
    if (ranks_.leads()) save_with(job_.save_best);
    progress_.best = Best{progress_.step, *progress_.val_loss, 0,
                          job_.validation ? settings_.val_windows(*job_.validation) : 0};
  }

  void save_with(const std::function<void(const State&)>& write) const {
    if (!model::all_finite(state_.weights.all())) diverge("a weight is", progress_.step);
    write(state_);
  }

  void save() {
    if (saved_ == progress_) return;
    save_with(job_.save);
    saved_ = progress_;
    last_saved_step_ = progress_.step;
  }

  // Saves what it can after a device has failed, and says what that was.
  std::string rescue() {
    if (applying_) return "the update was under way, so the last save stands" + job_.how_to_resume;
    try {
      save();
    } catch (const Error& error) {
      return fmt::format("saving failed too: {}", error.what());
    }
    return fmt::format("the run is saved at step {}, and can go on, on any device{}",
                       progress_.step, job_.how_to_resume);
  }

  // Saves nothing: weights that led here would push a sound checkpoint out.
  [[noreturn]] void diverge(const char* subject, int64_t step) const {
    // No learning rate helps if it is the saved weights themselves that give this.
    const bool can_resume = last_saved_step_ > 0 && last_saved_step_ < progress_.step;
    throw Refusal(
        fmt::format(
            "step {}: {} not finite, so training has diverged, and this step is not saved; {}",
            step, subject,
            can_resume ? "go on from the last save" + job_.how_to_resume
                       : "start again" + job_.how_to_restart),
        {can_resume ? advise("lower", Setting::kLearningRate)
                    : Remedy{Setting::kLearningRate, "", "a smaller"},
         advise("add", Setting::kWarmup)});
  }

  const Job& job_;
  const Settings& settings_;
  runtime::Session& session_;
  State& state_;
  Progress& progress_;
  MetricsLog* metrics_;  // Only rank 0 has a log.
  const Hooks& hooks_;
  Ranks alone_;
  Ranks& ranks_;
  int64_t at_once_;  // So many batches go to the session together.
  Rows rows_;
  std::optional<GradientSum> sum_;
  std::optional<Progress> saved_;
  int64_t last_saved_step_ = progress_.step;
  bool applying_ = false;
  // The engine cannot hold a value. The weights are sound, and another device can go on with them.
  bool beyond_device_ = false;
  Clock::time_point logged_ = Clock::now();
};

}  // namespace

Outcome run(const Job& job, runtime::Session& session, State& state, MetricsLog& metrics,
            const Hooks& hooks) {
  return Trainer(job, session, state, &metrics, hooks).run();
}

Outcome follow(const Job& job, runtime::Session& session, State& state, const Hooks& hooks) {
  return Trainer(job, session, state, nullptr, hooks).run();
}

}  // namespace propane::train
