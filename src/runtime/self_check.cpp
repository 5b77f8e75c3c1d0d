#include "runtime/self_check.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "base/error.h"
#include "base/parallel.h"
#include "base/rng.h"
#include "compiler/compile.h"
#include "compiler/placement.h"
#include "runtime/calibration.h"
#include "runtime/session.h"

namespace propane::runtime {

using compiler::Options;
using compiler::Plan;

namespace {

// fp16 stays ten times under both; a wrong op, binding or stride lands far above.
constexpr double kLossTolerance = 0.02;  // Root mean square, over the tokens.
constexpr double kGradientTolerance = 0.05;
// The rounding to int8 alone comes to about a third of these, through 31 layers or through the
// head.
constexpr double kInt8LayersTolerance = 0.15;
constexpr double kInt8HeadTolerance = 0.04;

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
    if (options.baking.quantize == Quantize::kW8A8) {
      calibration_ = calibrate(model, weights_, draw_weights, tokens_, options.seq, Quantize::kW8A8,
                               std::numeric_limits<double>::infinity());
    }
    options.baking = {};
    Session host(model, weights_, options, nullptr, draw_weights);
    run(host);
    losses_.assign(host.token_losses().begin(), host.token_losses().end());
    if (trains_) gradients_ = host.gradients();
  }

  // Throws DeviceError if a program is refused.
  Session load(Options options, engine::Engine& engine) {
    for (size_t i = 0; i < std::min(calibration_.size(), options.baking.calibration.size()); ++i)
      options.baking.calibration[i].ranges = calibration_[i].ranges;
    return {model_, weights_, options, &engine, draw_weights};
  }

  // Empty if the session agrees with the host. Without scaling, gradients are expected to vanish.
  std::string judge(Session& session, bool scaling, double loss_tolerance) {
    try {
      if (!run(session)) return "its gradients overflow at every loss scale";
    } catch (const Error&) {
      return "it overflows on ordinary values";
    }
    const double apart = std::sqrt(squared_distance(session.token_losses(), losses_) /
                                   static_cast<double>(losses_.size()));
    if (!(apart <= loss_tolerance)) return fmt::format("its losses are wrong by {:.2g}", apart);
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
  std::vector<compiler::Calibrated> calibration_;
};

// Enough layers for one full program, and for the shorter one that may come last.
graph::Model abridge(const graph::Model& model, const Options& options) {
  if (!options.baking.on) return model.abridged();
  const int64_t each = compiler::layers_per_program(model, options);
  return model.abridged(each + (std::ssize(model.calls()) - 2) % each);
}

// The widths of the layers that `abridged` has, and of the classifier, which may lie elsewhere in
// it.
void abridge_calibration(const graph::Model& abridged, std::vector<compiler::Calibrated>& all) {
  if (all.empty()) return;
  compiler::Calibrated classifier = all.back();
  classifier.offset = abridged.calls().back().weights.back().offset;
  const graph::Call& last_layer = abridged.calls().end()[-2];
  const int64_t end = std::ranges::max(last_layer.weights, {}, [](const graph::Weight& weight) {
                        return weight.frozen ? weight.offset : -1;
                      }).offset;
  all.pop_back();
  std::erase_if(all, [&](const compiler::Calibrated& known) { return known.offset > end; });
  all.push_back(classifier);
}

class Ladder {
 public:
  // The abridged model has the same programs as the whole, but for the values baked into them and
  // for which projections of the later layers are int8.
  Ladder(const graph::Model& model, const Options& options, engine::Engine& engine,
         const VerdictCache& cache)
      : model_(abridge(model, options)), options_(options), engine_(engine), cache_(cache) {
    options_.baking.layers_per_program = compiler::layers_per_program(model, options);
    abridge_calibration(model_, options_.baking.calibration);
  }

  [[nodiscard]] const std::vector<int>& refused_blocks() const {
    return options_.baking.refused_blocks;
  }

  Plan descend(size_t block, const Notify& notify) {
    if (options_.baking.on) {
      const std::optional<std::string> fault = try_rung(block, options_.plan);
      if (!fault) return Plan::kHost;
      if (fault->empty()) return options_.plan;
      const bool int8 = options_.baking.quantize != Quantize::kNone;
      notify(fmt::format(
          "the {} block failed its self-check with {} weights baked in: {}; trying "
          "them as {}inputs",
          model_.blocks()[block].name, int8 ? "int8" : "its", *fault, int8 ? "fp16 " : ""));
      options_.baking.refused_blocks.push_back(static_cast<int>(block));
    }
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
      const bool int8 =
          std::ranges::any_of(schedule.programs, [](const compiler::Program& program) {
            return std::ranges::any_of(program.files.matrices, [](const compiler::BakedMatrix& w) {
              return w.mode != Quantize::kNone;
            });
          });
      const double for_int8 =
          block + 1 == model_.blocks().size() ? kInt8HeadTolerance : kInt8LayersTolerance;
      verdict = trial_->judge(session, options.scaling, int8 ? for_int8 : kLossTolerance);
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

Options check_blocks(const graph::Model& model, const Options& options, engine::Engine& engine,
                     const VerdictCache& cache, const Notify& notify) {
  Ladder ladder(model, options, engine, cache);
  Options checked = options;
  checked.block_plans.resize(model.blocks().size());
  for (size_t block = 0; block < model.blocks().size(); ++block)
    checked.block_plans[block] = ladder.descend(block, notify);
  checked.baking.refused_blocks = ladder.refused_blocks();
  return checked;
}

}  // namespace propane::runtime
