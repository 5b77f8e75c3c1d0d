#include "runtime/self_check.h"

#include <cmath>
#include <optional>

#include "base/error.h"
#include "base/parallel.h"
#include "base/rng.h"
#include "compiler/compile.h"
#include "runtime/session.h"

namespace propane::runtime {

using compiler::Options;
using compiler::Plan;

namespace {

// fp16 stays ten times under both; a wrong op, binding or stride lands far above.
constexpr double kLossTolerance = 0.02;  // Root mean square, over the tokens.
constexpr double kGradientTolerance = 0.05;

double squared_distance(std::span<const float> a, std::span<const float> b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += std::pow(a[i] - (b.empty() ? 0 : b[i]), 2);
  return sum;
}

// Unlike a fresh model's, these make every op matter: scores near 1, and gains that differ.
void draw_weights(const graph::Parameter& parameter, int64_t first_row, std::span<float> values) {
  const int64_t cols = parameter.shape.cols();
  const bool vector = parameter.shape.rank() == 1;
  const float mean = vector && !parameter.name.ends_with("bias") ? 1 : 0;
  // An adapter is a small change to its projection.
  const float size = parameter.name.ends_with("lora_B.weight") ? 0.1F : 1;
  const float spread = vector ? 0.2F : size / std::sqrt(static_cast<float>(cols));
  parallel_for(std::ssize(values) / cols, 1, [&](int64_t row, int64_t /*end*/) {
    Rng rng(2 * parameter.offset + (parameter.frozen ? 1 : 0), first_row + row);
    for (float& w : values.subspan(row * cols, cols)) w = mean + spread * rng.normal();
  });
}

// Test data for a model, and what the host makes of it.
class Trial {
 public:
  // `options` has the padded sequence, so that host and engine lay their tokens out alike.
  Trial(const graph::Model& model, Options options)
      : model_(model),
        trains_(options.goal == compiler::Goal::kGradients),
        weights_(model.parameters()) {
    for (const graph::Parameter& parameter : model.parameters()) {
      draw_weights(parameter, 0, weights_[parameter]);
    }
    const graph::Graph graph = model.inlined();
    const auto vocabulary = static_cast<uint64_t>(graph.shape(graph.result).cols());
    Rng rng(1);
    for (int64_t i = 0; i < options.rows * options.seq; ++i) {
      tokens_.push_back(static_cast<int32_t>(rng.below(vocabulary)));
      targets_.push_back(static_cast<int32_t>(rng.below(vocabulary)));
    }
    options.block_plans.assign(model.blocks().size(), Plan::kHost);
    options.precision = DType::kF32;
    Session host(model, weights_, options, nullptr, draw_weights);
    run(host);
    losses_.assign(host.token_losses().begin(), host.token_losses().end());
    if (trains_) gradients_ = host.gradients();
  }

  // Throws DeviceError if a program is refused.
  Session load(const Options& options, engine::Engine& engine) {
    return {model_, weights_, options, &engine, draw_weights};
  }

  // Empty if the session agrees with the host. Without scaling, gradients are expected to vanish.
  std::string judge(Session& session, bool scaling) {
    try {
      if (!run(session)) return "its gradients overflow at every loss scale";
    } catch (const Error&) {
      return "it overflows on ordinary values";
    }
    const double apart = std::sqrt(squared_distance(session.token_losses(), losses_) /
                                   static_cast<double>(losses_.size()));
    if (!(apart <= kLossTolerance)) return fmt::format("its losses are wrong by {:.2g}", apart);
    if (!trains_ || !scaling) return "";
    const TensorSet found = session.gradients();
    for (const graph::Parameter& parameter : model_.parameters()) {
      const std::span<const float> want = (*gradients_)[parameter];
      const double off = std::sqrt(squared_distance(found[parameter], want));
      const double size = std::sqrt(squared_distance(want, {}));
      if (!(off <= kGradientTolerance * size)) {
        return fmt::format("the gradient of {} is wrong by {:.0f}%", parameter.name,
                           100 * off / size);
      }
    }
    return "";
  }

 private:
  bool run(Session& session) const {
    const Batch batch{tokens_, targets_};
    if (!trains_) {
      session.evaluate(batch);
      return true;
    }
    for (int shift = 0; shift <= 12; shift += 2) {
      session.begin_step(std::ldexp(session.initial_loss_scale(), -shift));
      session.accumulate(batch);
      if (!session.finish_step().overflowed()) return true;
    }
    return false;
  }

  const graph::Model& model_;
  bool trains_;
  TensorSet weights_;
  std::vector<int32_t> tokens_, targets_;
  std::vector<float> losses_;
  std::optional<TensorSet> gradients_;
};

class Ladder {
 public:
  // The abridged model has the same programs as the whole.
  Ladder(const graph::Model& model, const Options& options, engine::Engine& engine,
         const VerdictCache& cache)
      : model_(model.abridged()), options_(options), engine_(engine), cache_(cache) {}

  Plan descend(size_t block, const Notify& notify) {
    for (Plan plan = options_.plan;; plan = next(plan)) {
      const std::optional<std::string> fault = try_rung(block, plan);
      if (!fault) return Plan::kHost;
      if (fault->empty()) return plan;
      const bool more = next(plan) != Plan::kHost && has_programs(block, next(plan));
      notify(fmt::format(
          "the {} block failed its self-check as `{}`: {}; {}", model_.blocks()[block].name,
          name_of(plan), *fault,
          more ? fmt::format("trying `{}`", name_of(next(plan))) : "it will run on the host"));
    }
  }

 private:
  static Plan next(Plan plan) { return static_cast<Plan>(static_cast<int>(plan) + 1); }

  [[nodiscard]] Options alone(size_t block, Plan plan) const {
    Options options = options_;
    options.block_plans.assign(model_.blocks().size(), Plan::kHost);
    options.block_plans[block] = plan;
    return options;
  }

  [[nodiscard]] bool has_programs(size_t block, Plan plan) const {
    try {
      return !compiler::compile(model_, alone(block, plan)).programs.empty();
    } catch (const Error&) {
      return true;
    }
  }

  // Nothing if the plan gives the engine no part of the block; else the verdict.
  std::optional<std::string> try_rung(size_t block, Plan plan) {
    Options options = alone(block, plan);
    compiler::Schedule schedule;
    try {
      schedule = compiler::compile(model_, options);
    } catch (const Error& error) {
      return error.what();
    }
    if (schedule.programs.empty()) return std::nullopt;
    if (auto known = cache_.find(schedule)) {
      if (known->empty()) return known;
      return fmt::format("{} (remembered in {})", *known, cache_.folder().string());
    }

    options.frozen_dtype = DType::kF32;
    options.rows = schedule.pass.rows;
    options.seq = schedule.pass.seq;
    if (!trial_) trial_.emplace(model_, options);
    std::string verdict;
    bool loaded = false;
    try {
      Session session = trial_->load(options, engine_);
      loaded = true;
      verdict = trial_->judge(session, options.scaling);
    } catch (const DeviceError& error) {
      verdict = error.what();
      if (loaded) return verdict;  // A failed evaluation may not fail again.
    }
    cache_.store(schedule, verdict);
    return verdict;
  }

  graph::Model model_;
  Options options_;
  engine::Engine& engine_;
  const VerdictCache& cache_;
  std::optional<Trial> trial_;
};

}  // namespace

std::vector<Plan> check_blocks(const graph::Model& model, const Options& options,
                               engine::Engine& engine, const VerdictCache& cache,
                               const Notify& notify) {
  Ladder ladder(model, options, engine, cache);
  std::vector<Plan> plans(model.blocks().size());
  for (size_t block = 0; block < plans.size(); ++block)
    plans[block] = ladder.descend(block, notify);
  return plans;
}

}  // namespace propane::runtime
