#include "runtime/session.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "kernels/convert.h"
#include "kernels/optimizer.h"

namespace propane::runtime {

Session::Session(compiler::Schedule schedule, WeightStore& weights, engine::Engine* engine)
    : weights_(weights), executable_(std::move(schedule), weights, engine) {
  const compiler::Decisions& decisions = executable_.schedule().decisions;
  if (decisions.request.ragged) packer_.emplace(seq(), decisions.micro_batch);
  std::map<std::pair<int64_t, bool>, WorkingCopy*> copy_at;
  for (const auto& copy : executable_.workspace().copies()) {
    const compiler::WorkingCopy& form = copy->form;
    if (form.frozen) continue;
    const bool is_only =
        copy_at.emplace(std::pair(form.offset, form.transposed), copy.get()).second;
    PROPANE_CHECK(is_only, "the weights at {} have two working copies", form.offset);
  }
  // A working copy is several whole parameters, or one of the tiles that together make one.
  int64_t at = 0;
  for (const graph::Parameter& parameter : weights.model().parameters()) {
    for (; at < parameter.end(); at = stretches_.back().end) {
      Stretch stretch{at, parameter.end(), copy_at[{at, false}], copy_at[{at, true}]};
      for (const WorkingCopy* copy : {stretch.copy, stretch.transpose}) {
        if (copy != nullptr) stretch.end = at + copy->form.rows * copy->form.cols;
      }
      stretches_.push_back(stretch);
    }
  }
}

Loss Session::run(const Batch& batch, Feed feed, const Executable::OnProgress& on_progress) {
  const int64_t size = std::ssize(batch.tokens), padded_seq = schedule().decisions.micro_batch.seq;
  PROPANE_CHECK(size == std::ssize(batch.targets) && size % seq() == 0,
                "a batch is whole rows of {} tokens", seq());
  Loss loss{0, std::ranges::count_if(batch.targets, [](int32_t id) { return id >= 0; })};
  feed.seq = seq();
  executable_.workspace().dropout_seed() = feed.loss_weight ? dropout_seed_ : std::nullopt;
  if (packer_) packer_->read(batch.tokens, batch.targets);
  const int64_t micro_batches = packer_ ? packer_->assign() : ceil_div(size, tokens_at_once());
  for (int64_t index = 0; index < micro_batches; ++index) {
    const int64_t first = index * tokens_at_once(),
                  count = std::min(tokens_at_once(), size - first);
    if (packer_) {
      packer_->fill(index, feed);
    } else {
      feed.tokens = batch.tokens.subspan(first, count);
      feed.targets = batch.targets.subspan(first, count);
    }
    feed.adds_gradients = micro_batches_ > 0;
    const bool in_range = executable_.run(feed, index + 1 == micro_batches ? on_progress : nullptr);
    if (!in_range && feed.calls == EngineCalls::kRun) {
      throw Refusal("the model's activations are too large for the engine's fp16",
                    {{Setting::kDevice, "cpu"},
                     {Setting::kLearningRate, "if training made them so", "a lower"}});
    }
    const std::span<const float> losses = executable_.result();
    for (size_t i = 0; i < losses.size(); ++i) {
      const float rows = i < feed.counts.size() ? feed.counts[i] : 1;
      loss.sum += double{rows} * losses[i];
      loss.hits += static_cast<int64_t>(rows * executable_.workspace().hits()[i]);
    }
    if (packer_ && !batch.losses.empty()) packer_->spread(index, losses, batch.losses);
    for (int64_t row = 0; !packer_ && !batch.losses.empty() && row < count / seq(); ++row) {
      std::ranges::copy(losses.subspan(row * padded_seq, seq()),
                        &batch.losses[first + row * seq()]);
    }
    if (!feed.loss_weight) continue;
    range_used_ = std::max(range_used_, executable_.backward_range());
    ++micro_batches_;
  }
  return loss;
}

int64_t Session::tokens_at_once() const {
  const compiler::MicroBatch shape = schedule().decisions.micro_batch;
  return packer_ ? shape.tokens() : shape.rows * seq();
}

bool Session::scales_loss() const { return uses_engine() && schedule().decisions.request.scaling; }

float Session::initial_loss_scale() const {
  if (!scales_loss()) return 1;
  // 2^11 suits 512 tokens or more at once. With fewer, each token's share would be too large.
  return std::min(0x1p11F,
                  4 * static_cast<float>(std::bit_floor(static_cast<uint64_t>(tokens_at_once()))));
}

void Session::begin_step(float loss_scale, std::optional<uint64_t> dropout_seed) {
  PROPANE_CHECK(schedule().trains(), "this session has no backward pass");
  loss_weight_ = loss_scale / static_cast<float>(tokens_at_once());
  dropout_seed_ = dropout_seed;
  micro_batches_ = targets_ = 0;
  range_used_ = 0;
  timeline().begin_step();
}

Loss Session::accumulate(const Batch& batch, const Executable::OnProgress& on_progress) {
  const Loss loss = run(batch, {.loss_weight = loss_weight_}, on_progress);
  targets_ += loss.targets;
  return loss;
}

void Session::replay_host_work(const Batch& batch) {
  micro_batches_ = 0;
  run(batch, {.loss_weight = loss_weight_, .calls = EngineCalls::kSkip}, {});
}

GradientReport Session::finish_step(std::optional<int64_t> all_targets) {
  PROPANE_CHECK(micro_batches_ > 0, "a step needs a batch");
  const Timeline::Scope timed(timeline(), Timeline::Section::kGradientNorm);
  double squares = 0;
  for (const Stretch& stretch : stretches_)
    squares +=
        kernels::sum_of_squares(gradients().subspan(stretch.begin, stretch.end - stretch.begin));
  targets_ = all_targets.value_or(targets_);
  const double norm = std::sqrt(squares) * gradient_factor();
  // What overflows outside a matmul reaches the host as infinity.
  const bool overflowed = uses_engine() && !std::isfinite(norm);
  return {norm, overflowed ? std::numeric_limits<float>::infinity() : range_used_};
}

double Session::gradient_factor() const {
  return targets_ == 0 ? 0 : 1 / (double{loss_weight_} * static_cast<double>(targets_));
}

void Session::update_weights(int64_t step, const std::function<Norms(const Slice&)>& update) {
  {
    const Timeline::Scope timed(timeline(), Timeline::Section::kUpdate);
    size_t index = 0;
    Norms norms;
    for (const auto& [begin, end, copy, transpose] : stretches_) {
      const std::vector<graph::Parameter>& parameters = weights_.model().parameters();
      const int64_t cols = parameters[index].shape.cols();
      const Mapped to = copy != nullptr ? copy->map() : Mapped({.cols = cols});
      for (int64_t at = begin; at < end;) {
        const graph::Parameter& parameter = parameters[index];
        const int64_t stop = std::min(end, parameter.end());
        const kernels::Matrix rows = to->row_range((at - begin) / cols, (stop - at) / cols);
        norms.add(update(
            {parameter, at, rows, copy != nullptr ? copy->form.prescale : 1, uses_engine()}));
        at = stop;
        if (at < parameter.end()) continue;
        weights_.set_norms(index++, uses_engine() ? std::optional(norms) : std::nullopt);
        norms = {};
      }
      if (transpose == nullptr) continue;
      const std::span<float> updated = weights_.trained().all().subspan(begin, end - begin);
      kernels::transpose(kernels::Matrix::of(updated, transpose->form.rows), *transpose->map(),
                         transpose->form.prescale);
    }
  }
  timeline().end_step(step);
}

}  // namespace propane::runtime
