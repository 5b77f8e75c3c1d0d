#include "runtime/session.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/error.h"
#include "compiler/ane/scaling.h"
#include "runtime/executor.h"
#include "runtime/memory_need.h"
#include "runtime/pressure.h"
#include "runtime/updater.h"

namespace propane::runtime {

struct Session::State {
  State(const graph::Model& model, TensorSet& weights, const compiler::Options& options,
        engine::Engine* engine, const ReadFrozen& read_frozen)
      : parameters(weights.parameters()),
        seq(options.seq),
        scaling(options.scaling),
        schedule(compile_to_fit(model, options)),
        workspace(schedule, weights.all(), engine),
        timeline(schedule),
        executor(schedule, workspace, engine, nullptr, &timeline, {&model.frozen(), read_frozen}),
        updater(parameters, schedule, workspace) {}

  [[nodiscard]] bool uses_engine() const { return !schedule.programs.empty(); }
  [[nodiscard]] int64_t tokens_per_pass() const { return schedule.pass.rows * seq; }
  [[nodiscard]] std::span<const float> token_losses() const {
    return {static_cast<const float*>(workspace.resolve(schedule.result).data),
            static_cast<size_t>(schedule.pass.tokens())};
  }
  // From the sum in the gradient buffer to the gradient of the mean loss.
  [[nodiscard]] double unscale() const {
    return targets == 0 ? 0 : 1 / (double{pass.seed} * static_cast<double>(targets));
  }

  // Rows that the batch lacks, and the end of each row, are padding.
  void stage(std::span<const int32_t> ids, std::span<int32_t> to, int32_t padding) const {
    std::ranges::fill(to, padding);
    for (int64_t row = 0; row < std::min(schedule.pass.rows, std::ssize(ids) / seq); ++row) {
      std::ranges::copy(ids.subspan(row * seq, seq), &to[row * schedule.pass.seq]);
    }
  }

  Loss run(const Batch& batch, bool backward, const Executor::OnProgress& on_progress = {}) {
    PROPANE_CHECK(
        batch.tokens.size() == batch.targets.size() && std::ssize(batch.tokens) % seq == 0,
        "a batch is whole rows of {} tokens", seq);
    Loss loss{0, std::ranges::count_if(batch.targets, [](int32_t id) { return id >= 0; })};
    pass.backward = backward;
    for (size_t first = 0; first < batch.tokens.size(); first += tokens_per_pass()) {
      const Timeline::Scope timed(timeline, Timeline::Section::kPass);
      stage(batch.tokens.subspan(first), workspace.token_ids(), 0);
      stage(batch.targets.subspan(first), workspace.target_ids(), graph::kNoTarget);
      const bool is_last = first + tokens_per_pass() >= batch.tokens.size();
      executor.run(backward ? schedule.steps.size() : schedule.forward_steps, pass,
                   EngineCalls::kRun, is_last ? on_progress : nullptr);
      const std::span<const float> losses = token_losses();
      loss.sum = std::accumulate(losses.begin(), losses.end(), loss.sum);
      if (uses_engine() && (read_pressure(workspace, false) >= 1 || !std::isfinite(loss.sum))) {
        throw Error(
            "the model's activations are too large for the engine's fp16; use --device cpu, or a "
            "lower --lr if training made them so");
      }
      if (!backward) continue;
      pressure = std::max(pressure, read_pressure(workspace, true));
      pass.first_pass = false;
      ++passes;
    }
    return loss;
  }

  std::vector<graph::Parameter> parameters;
  int64_t seq;
  bool scaling;
  compiler::Schedule schedule;
  Workspace workspace;
  Timeline timeline;
  Executor executor;
  Updater updater;

  // Of the step under way.
  PassState pass;
  int64_t passes = 0;
  int64_t targets = 0;
  float pressure = 0;
  double norm = 0;
};

Session::Session(const graph::Model& model, TensorSet& weights, const compiler::Options& options,
                 engine::Engine* engine, const ReadFrozen& read_frozen)
    : state_(std::make_unique<State>(model, weights, options, engine, read_frozen)) {
  state_->updater.load_frozen(model.frozen(), read_frozen);
  refresh();
}

Session::~Session() = default;

void Session::refresh() { state_->updater.refresh(); }

Loss Session::evaluate(const Batch& batch) { return state_->run(batch, false); }

std::span<const float> Session::token_losses() const { return state_->token_losses(); }

float Session::initial_loss_scale() const {
  if (!state_->uses_engine() || !state_->scaling) return 1;
  // 2^15 suits a pass of 256 tokens or more. With fewer, each token's share would be too large.
  const auto tokens = static_cast<uint64_t>(state_->tokens_per_pass());
  return std::min(0x1p15F, 128 * static_cast<float>(std::bit_floor(tokens)));
}

void Session::begin_step(float loss_scale) {
  State& s = *state_;
  PROPANE_CHECK(!s.workspace.gradients().empty(), "this session has no backward pass");
  s.pass = {.seed = loss_scale / static_cast<float>(s.tokens_per_pass())};
  s.passes = s.targets = 0;
  s.pressure = 0;
  s.timeline.begin_step();
}

Loss Session::accumulate(const Batch& batch, const std::function<void(size_t)>& on_progress) {
  const Loss loss = state_->run(batch, true, on_progress);
  state_->targets += loss.targets;
  return loss;
}

GradientReport Session::finish_step(const std::optional<Summed>& summed) {
  State& s = *state_;
  PROPANE_CHECK(s.passes > 0, "a step needs a batch");
  const Timeline::Scope timed(s.timeline, Timeline::Section::kGradientNorm);
  kernels::Magnitudes found = s.updater.measure_gradients();
  if (summed) {
    s.targets = summed->targets;
    found.largest = summed->largest;
  }
  s.norm = std::sqrt(found.sum_of_squares) * s.unscale();
  if (!s.uses_engine()) return {s.norm, 0};
  if (!std::isfinite(s.norm)) return {s.norm, std::numeric_limits<float>::infinity()};
  const float seen_by_host =
      std::max(found.largest / static_cast<float>(s.passes), compiler::kPrescale * s.pass.seed);
  return {s.norm, std::max(s.pressure, seen_by_host / compiler::kSafeValue)};
}

void Session::apply(const Update& update, TensorSet& first_moments, TensorSet& second_moments) {
  State& s = *state_;
  const double clipping = update.clip > 0 ? std::min(1.0, update.clip / (s.norm + 1e-6)) : 1;
  {
    const Timeline::Scope timed(s.timeline, Timeline::Section::kUpdate);
    s.updater.apply({static_cast<float>(s.unscale() * clipping), update.learning_rate,
                     update.weight_decay, update.beta1, update.beta2, update.epsilon, update.step},
                    first_moments.all(), second_moments.all());
  }
  s.timeline.end_step(update.step);
}

TensorSet Session::gradients() const {
  TensorSet copy(state_->parameters);
  kernels::convert(kernels::Matrix::of(state_->workspace.gradients()),
                   kernels::Matrix::of(copy.all()), static_cast<float>(state_->unscale()));
  return copy;
}

double Session::gradient_factor() const { return state_->unscale(); }

const compiler::Schedule& Session::schedule() const { return state_->schedule; }

const Workspace& Session::workspace() const { return state_->workspace; }

Timeline& Session::timeline() { return state_->timeline; }

void Session::replay_host_work() {
  State& s = *state_;
  for (int64_t i = 0; i < s.passes; ++i) {
    const Timeline::Scope timed(s.timeline, Timeline::Section::kPass);
    s.executor.run(s.schedule.steps.size(),
                   {.seed = s.pass.seed, .first_pass = i == 0, .backward = true},
                   EngineCalls::kSkip);
  }
}

}  // namespace propane::runtime
