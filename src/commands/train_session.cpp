#include "commands/train_session.h"

#include "base/refusal.h"
#include "commands/train_checks.h"
#include "runtime/trace_file.h"
#include "train/distributed/ranks.h"

namespace propane::commands {

TrainSession::TrainSession(const TrainOptions& options, const Device& device,
                           runtime::WeightStore& weights, compiler::Request request,
                           const train::Job& job, train::State& state, const Notify& notify)
    : device_(device),
      weights_(weights),
      request_(std::move(request)),
      ranks_(*job.ranks),
      state_(state),
      notify_(notify) {
  if (state.progress.loss_scale) {
    // A run that has been on an engine goes on as an unbroken one would, with no second fp16 check
    // and no race.
    request_.peaks = state.peaks;
    session_ = device.open(weights, request_);
  } else {
    const int64_t rows = job.settings.batch_size;
    const int64_t at_once = train::Rows::batches_at_once(job.train, rows, job.settings.accum);
    train::Rows typical(rows, request_.seq, at_once);
    session_ = device.open(weights, request_, first_tokens(job.train),
                           typical.draw(job.train, job.settings.order(), 0, at_once, rows));
  }
  if (ranks_.any(!session_->uses_engine()) && device.may_leave(*session_))
    move_to_host(", which another rank took");
  state.peaks =
      session_->scales_loss() ? session_->schedule().decisions.request.peaks : compiler::Peaks();
  check_same_device(ranks_, device_name(), *session_, notify);
  choose_loss_scale(options.loss_scale);
}

std::string TrainSession::describe() const {
  return device_.describe(backend()) +
         (ranks_.size() > 1 ? fmt::format(", {} ranks", ranks_.size()) : "");
}

void TrainSession::start_trace(const std::filesystem::path& path) {
  const std::string track = backend() == Backend::kCpu   ? ""
                            : backend() == Backend::kEmu ? "emulator"
                            : backend() == Backend::kAne ? "Neural Engine"
                                                         : device_name();
  const auto file =
      std::make_shared<runtime::TraceFile>(path, device_.describe(backend()), track, notify_);
  trace_ = [file](std::span<const runtime::Span> spans) { file->add(spans); };
  session_->timeline().listen(trace_);
}

train::Outcome TrainSession::run(const std::function<train::Outcome()>& go_on) {
  train::Outcome outcome = go_on();
  for (; outcome == train::Outcome::kOutgrown; outcome = go_on()) {
    const int64_t step = state_.progress.step;
    notify_(fmt::format("step {}: the weights have outgrown the engine's scales; compiling anew",
                        step));
    request_.peaks = state_.peaks = device::find_peaks(weights_);
    replace([&] { return device_.open(weights_, request_); });
    if (ranks_.size() == 1 && !session_->uses_engine()) return train::Outcome::kNeedsFallback;
    if (ranks_.any(!session_->uses_engine() || session_->is_outgrown())) {
      throw Refusal(fmt::format("step {}: the weights are too large for the engine's fp16", step),
                    {{Setting::kDevice, "cpu"}, {Setting::kLearningRate, "", "a lower"}});
    }
  }
  return outcome;
}

void TrainSession::move_to_host(const std::string& when) {
  notify_("--device auto goes on with cpu" + when);
  replace([&] { return device_.open_on_host(weights_, request_); });
}

// The old session goes first, so that the two never hold their memory at once.
void TrainSession::replace(const std::function<std::unique_ptr<runtime::Session>()>& open) {
  session_.reset();
  session_ = open();
  session_->timeline().listen(trace_);
  if (!session_->scales_loss()) state_.progress.loss_scale.reset();
}

// A checkpoint's scale holds, unless the device has changed between one that scales and one that
// does not.
void TrainSession::choose_loss_scale(std::optional<double> asked) {
  std::optional<train::LossScale>& scale = state_.progress.loss_scale;
  if (!session_->scales_loss()) {
    if (asked) notify_("--loss-scale has no effect on the CPU");
    scale.reset();
  } else if (!scale) {
    scale = train::LossScale{static_cast<float>(asked.value_or(session_->initial_loss_scale()))};
  }
}

}  // namespace propane::commands
