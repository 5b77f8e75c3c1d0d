#include "runtime/trial.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "base/parallel.h"
#include "base/rng.h"
#include "runtime/calibration.h"

namespace propane::runtime {

using compiler::Options;
using compiler::Plan;

namespace {

// fp16 stays ten times under it; a wrong op, binding or stride lands far above.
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

}  // namespace

Trial::Trial(const graph::Model& model, Options options)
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
  options.precision = Precision::kF32;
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

Session Trial::load(Options options, engine::Engine& engine) {
  for (size_t i = 0; i < std::min(calibration_.size(), options.baking.calibration.size()); ++i)
    options.baking.calibration[i].ranges = calibration_[i].ranges;
  return {model_, weights_, options, &engine, draw_weights};
}

std::string Trial::judge(Session& session, bool scaling, double tolerance) {
  try {
    if (!run(session)) return "its gradients overflow at every loss scale";
  } catch (const Error&) {
    return "it overflows on ordinary values";
  }
  const double apart = std::sqrt(squared_distance(session.token_losses(), losses_) /
                                 static_cast<double>(losses_.size()));
  if (!(apart <= tolerance)) return fmt::format("its losses are wrong by {:.2g}", apart);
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

bool Trial::run(Session& session) const {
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

}  // namespace propane::runtime
