#include "device/self_check.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/parallel.h"
#include "base/rng.h"
#include "device/calibration.h"
#include "device/planner.h"

namespace propane::device {
namespace {

using compiler::Decisions;
using compiler::Plan;
using graph::BlockRole;
using graph::Role;

// fp16 stays ten times under the first two; a wrong op, binding or stride lands far above. Rounding
// to int8 alone comes to about a third of the others, through 31 layers or through the head.
constexpr double kLossTolerance = 0.02;
constexpr double kGradientTolerance = 0.05;
constexpr double kInt8LayersTolerance = 0.15;
constexpr double kInt8HeadTolerance = 0.04;
constexpr int64_t kRaggedRows = 3;

// Ragged rows fill one micro-batch together, begin alike, and have targets only at their ends.
Sample sample_for(const Decisions& decisions, int64_t words) {
  const int64_t seq = decisions.request.seq;
  if (!decisions.request.ragged) return Sample::random(words, decisions.micro_batch.rows, seq);
  Sample sample = Sample::random(words, kRaggedRows, seq);
  const int64_t unscored = std::max<int64_t>(seq - decisions.micro_batch.scored / kRaggedRows, 0);
  for (int64_t first = 0; first < kRaggedRows * seq; first += seq) {
    std::fill_n(&sample.targets[first], unscored, graph::kNoTarget);
  }
  std::copy_n(sample.tokens.begin(), seq / 4, &sample.tokens[seq]);
  return sample;
}

}  // namespace

void draw_weights(const graph::Parameter& parameter, int64_t first_row, std::span<float> values) {
  const int64_t cols = parameter.shape.cols();
  const float mean = parameter.role == Role::kGain ? 1 : 0;
  // An adapter is a small change to its projection.
  const float size = parameter.role == Role::kAdapterB ? 0.1F : 1;
  const int64_t terms = parameter.role == Role::kFilter ? parameter.shape.rows() : cols;
  const float spread = parameter.decays() ? size / std::sqrt(static_cast<float>(terms)) : 0.2F;
  parallel_for(std::ssize(values) / cols, 1, [&](int64_t row, int64_t /*end*/) {
    Rng rng(2 * parameter.offset + (parameter.frozen ? 1 : 0), first_row + row);
    for (float& w : values.subspan(row * cols, cols)) w = mean + spread * rng.normal();
  });
}

SelfCheck::SelfCheck(const graph::Model& model, const Decisions& decisions, engine::Engine& engine,
                     const VerdictCache& verdicts, engine::Engine* throwaway)
    : model_(model.abridged(decisions.layers.baked ? decisions.layers_per_program : 1,
                            decisions.narrows_last_layer)),
      decisions_(decisions),
      engine_(engine),
      throwaway_(throwaway != nullptr ? *throwaway : engine),
      verdicts_(verdicts) {
  decisions_.request.frozen_dtype = DType::kF32;
  decisions_.request.peaks.clear();
  // The verdict holds for every length that is padded to the same programs.
  decisions_.request.seq =
      decisions_.micro_batch.seq / (decisions_.request.ragged ? kRaggedRows : 1);
}

std::optional<Verdict> SelfCheck::judge(BlockRole role, Plan plan) {
  Decisions decisions = decisions_;
  decisions.layers = role == BlockRole::kLayer ? plan : Plan::kHost;
  decisions.head = role == BlockRole::kHead ? plan : Plan::kHost;
  if (const auto refusal = find_refusal(model_, decisions))
    return Verdict{Verdict::kWrong, refusal->what()};
  const compiler::Schedule schedule = compile(model_, decisions);
  if (schedule.programs.empty()) return std::nullopt;

  return verdicts_.find_or(schedule, [&] {
    const runtime::TensorSet trained(model_.parameters());
    for (const graph::Parameter& p : model_.parameters()) draw_weights(p, 0, trained[p]);
    runtime::WeightStore weights(model_, trained, {.read = draw_weights});
    const compiler::Request& request = decisions.request;
    const Sample sample = sample_for(decisions, model_.vocabulary());
    Tolerance tolerance{kLossTolerance, kGradientTolerance, Tolerance::kEach};
    if (plan.baked && request.int8.mode != Quantize::kNone) {
      tolerance.loss = role == BlockRole::kHead ? kInt8HeadTolerance : kInt8LayersTolerance;
    }
    // The real model's ranges would not suit these weights.
    if (plan.baked && request.int8.mode == Quantize::kW8A8) {
      decisions.request.int8.calibration =
          calibrate(weights, sample.tokens, sample.seq, Quantize::kW8A8,
                    std::numeric_limits<double>::infinity());
      for (auto& [projections, format] : decisions.request.int8.calibration) {
        format.mode = decisions_.request.int8.format_on_engine(projections[0]).mode;
        if (format.mode != Quantize::kW8A8) format = {format.mode};
      }
    }
    const HostCheck check(weights, request, sample, tolerance);
    runtime::Session session(compile(model_, decisions), weights,
                             plan.baked ? &throwaway_ : &engine_);
    return check.judge(session);
  });
}

Plan SelfCheck::settle(BlockRole role, Plan plan, const Notify& notify) {
  const bool int8 = decisions_.request.int8.mode != Quantize::kNone;
  for (std::optional<Verdict> verdict; (verdict = judge(role, plan));) {
    if (verdict->passed()) return plan;
    const std::vector<Plan> rest = fallbacks(plan);
    // Only a fused plan gives the engine any of the head.
    const bool goes_on = !rest.empty() && (role == BlockRole::kLayer || rest[0].fused);
    const std::string how = plan.baked
                                ? fmt::format("with {} weights baked in", int8 ? "int8" : "its")
                                : fmt::format("as `{}`", plan.name);
    const std::string then = !goes_on ? "it will run on the host"
                             : plan.baked
                                 ? fmt::format("trying them as {}inputs", int8 ? "fp16 " : "")
                                 : fmt::format("trying `{}`", rest[0].name);
    notify(fmt::format("the {} block failed its self-check {}: {}; {}", name_of(role), how,
                       verdict->cause, then));
    if (!goes_on) break;
    plan = rest[0];
  }
  return Plan::kHost;
}

}  // namespace propane::device
