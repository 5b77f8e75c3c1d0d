#include "device/planner.h"

#include <algorithm>
#include <bit>
#include <set>

#include "compiler/summary.h"
#include "device/memory_need.h"
#include "device/tiling.h"
#include "target/depth.h"

namespace propane::device {
namespace {

using compiler::Decisions;
using compiler::Goal;
using compiler::Plan;
using compiler::Request;

// `decisions` bakes one layer into each program.
int64_t layers_per_program(const graph::Model& model, const Decisions& decisions, int64_t budget) {
  const Request& request = decisions.request;
  // A backward pass needs more of each layer's values than one program could give out.
  if (request.goal == Goal::kGradients || !decisions.layers.fused) return 1;
  int depth = 1;
  for (const auto& [name, files] : compile(model.abridged(), decisions).programs)
    depth = std::max(depth, target::depth_of(files.tree->functions.at(0)).layers);
  const int64_t most_layers = std::max(target::kSafeLayers / depth, 1);
  // No limit is published. This one bounds the memory that loading a program takes.
  constexpr int64_t kMostWeights = int64_t{64} << 20;
  int64_t weights = 1;
  std::set<int> kinds;
  for (const graph::Call& call : model.calls()) {
    if (call.role != graph::BlockRole::kLayer) continue;
    int64_t own = 1;
    for (const graph::Parameter& p : call.weights) own += p.frozen ? p.shape.elements() : 0;
    weights = std::max(weights, own);
    kinds.insert(call.block);
  }
  const int64_t layers = std::max<int64_t>(model.layers(), 1);
  const auto evenly = [&](int64_t most) { return ceil_div(layers, ceil_div(layers, most)); };
  const int64_t fewest = ceil_div(layers, std::max<int64_t>(budget - 1, 1));  // One is the head's.
  const int64_t each = evenly(std::max(std::min(kMostWeights / weights, most_layers), fewest));
  if (request.cache_capacity == 0) return each;
  // Each layer's cache is an input. So are the activations and the bounds, and for each kind of
  // layer a mask and RoPE's factors.
  return evenly(std::min<int64_t>(each, target::kMaxPorts - 2 - 2 * std::ssize(kinds)));
}

// Leaves in `planned` whichever schedule it has compiled and means to take.
void choose_baking(const graph::Model& model, const Decisions& unbaked, const Target& target,
                   Planned& planned) {
  const Request& request = unbaked.request;
  compiler::Schedule baked = compile(model, bake(model, unbaked, target.program_budget));
  Baking& baking = planned.baking.emplace(Baking{std::ssize(baked.programs)});
  const auto settle = [&](bool bakes, const std::string& reason) {
    planned.reasons.push_back(
        fmt::format("frozen weights are {}: {}", bakes ? "baked in" : "inputs", reason));
    if (bakes) planned.schedule = std::move(baked);
  };
  const bool int8 = request.int8.mode != Quantize::kNone;
  if (baking.programs > target.program_budget) {
    const std::string cause =
        fmt::format("this model takes {} programs, and the engine is given at most {}",
                    baking.programs, target.program_budget);
    if (!int8) return settle(false, "baked, " + cause);
    std::vector<Remedy> ways = {{Setting::kDevice, "cpu"}};
    if (!target.plan.fused) ways.insert(ways.begin(), {Setting::kPlan, "fused"});
    if (request.cache_capacity > 0)
      ways = {advise("merge any adapter into the model"), {Setting::kPrefillDevice, "cpu"}};
    planned.refusal.emplace(cause, ways, Remedy{Setting::kQuantize});
  }
  if (int8) return settle(true, "int8 has no other form");
  if (request.cache_capacity > 0) return settle(true, "a token waits on its weights");
  planned.schedule = compile(model, unbaked);
  baking.baked_ms = predict_ms(baked);
  baking.input_ms = predict_ms(planned.schedule);
  if (baking.baked_ms >= baking.input_ms) {
    return settle(false, fmt::format("baked, they would take {:.3f} ms", baking.baked_ms));
  }
  // A backward pass holds each baked weight a second time, transposed.
  if (memory_need(model, baked, target) > target.memory_bytes)
    return settle(false, "baked, they would not fit");
  settle(true, fmt::format("as inputs, they would take {:.3f} ms", baking.input_ms));
}

}  // namespace

Decisions decide(const graph::Model& model, const Request& request, const Target& target) {
  Decisions decisions{request, target.chip, target.plan, target.plan};
  const bool on_engine = target.plan.on_engine;
  // The engine wants the width of the scores in multiples of 64. Powers of two also let prompts of
  // many lengths share their compilations.
  decisions.cache_slots = request.cache_capacity;
  if (on_engine && request.cache_capacity > 0) {
    decisions.cache_slots =
        static_cast<int64_t>(std::bit_ceil<uint64_t>(round_up(request.cache_capacity, 64)));
  }
  // Padding follows the real tokens, so the mask hides it, and it has no target.
  const int64_t seq =
      on_engine && request.cache_capacity == 0 ? round_up(request.seq, 64) : request.seq;
  // A weight's gradient contracts over the tokens. On the host, this bounds the activations.
  const int64_t most = std::max<int64_t>(target::kFastContraction / seq, 1);
  decisions.micro_batch = {ceil_div(request.rows, ceil_div(request.rows, most)), seq};
  if (request.ragged) choose_packing(model, decisions);
  if (on_engine && request.goal == Goal::kGradients) choose_tiling(model, decisions);
  // Narrowing parts the last layer's programs, so on an engine many tokens must have no target.
  const compiler::MicroBatch batch = decisions.micro_batch;
  decisions.narrows_last_layer =
      request.ragged && (!on_engine || 4 * batch.scored <= 3 * batch.tokens());
  return decisions;
}

Decisions bake(const graph::Model& model, Decisions decisions, int64_t program_budget) {
  decisions.layers.baked = decisions.layers.on_engine;
  decisions.head.baked = decisions.head.on_engine;
  decisions.layers_per_program = 1;
  decisions.layers_per_program = layers_per_program(model, decisions, program_budget);
  return decisions;
}

Planned plan(const graph::Model& model, const Request& request, const Target& target) {
  // Compiling a model of absurd depth would keep the user waiting, so its weights are counted
  // first.
  Planned planned{.refusal = find_weights_refusal(model, target)};
  if (planned.refusal) return planned;
  const Decisions decisions = decide(model, request, target);
  planned.schedule.decisions = decisions;
  const compiler::MicroBatch batch = decisions.micro_batch;
  planned.reasons.push_back(fmt::format("a micro-batch is {} x {}: {}", batch.rows, batch.seq,
                                        request.ragged               ? "the rows are packed into it"
                                        : batch.rows == request.rows ? "the whole batch fits"
                                        : decisions.uses_engine()
                                            ? "that is predicted to be fastest"
                                            : "that bounds the activations"));
  if (decisions.vocabulary_tile > 0) {
    planned.reasons.push_back(
        fmt::format("the classifier is in tiles of {} words: that is predicted to be fastest",
                    decisions.vocabulary_tile));
  }
  planned.refusal = find_refusal(model, decisions);
  if (planned.refusal) return planned;

  if (decisions.uses_engine() && target.may_bake && !model.frozen().empty()) {
    choose_baking(model, decisions, target, planned);
  }
  if (planned.schedule.steps.empty()) planned.schedule = compile(model, decisions);
  if (!planned.refusal && request.cache_capacity == 0) {
    planned.refusal = find_memory_refusal(model, planned.schedule, target);
  }
  return planned;
}

std::vector<Plan> fallbacks(Plan plan) {
  // Baked weights first become inputs under the same plan.
  const bool was_baked = std::exchange(plan.baked, false);
  return {std::ranges::find(compiler::kEnginePlans, plan) + (was_baked ? 0 : 1),
          compiler::kEnginePlans.end()};
}

Decisions for_length(Decisions decisions, int64_t length) {
  decisions.request.goal = length == kDecodeLength ? Goal::kLogits : Goal::kCache;
  decisions.request.seq = decisions.micro_batch.seq = length;
  if (length != kDecodeLength) decisions.request.rows = decisions.micro_batch.rows = 1;
  return decisions;
}

GenerationPlan plan_generation(const graph::Model& model, Request request, Target target,
                               int64_t engine_executables, bool uses_host, uint64_t gpu_bytes) {
  request.goal = Goal::kLogits;
  request.seq = kDecodeLength;
  request.recompute = false;
  // Weights that are read in place have no narrow copy.
  if (model.frozen().empty() && request.precision == Precision::kBF16)
    request.precision = Precision::kF32;

  const Planned host = plan(model, request, target.host());
  GenerationPlan made{
      .host = host.schedule.decisions, .caches = host.schedule.caches, .refusal = host.refusal};
  if (made.refusal) return made;
  if (request.precision == Precision::kBF16) made.cache_dtype = DType::kF16;
  const uint64_t trained = sizeof(float) * total_elements(model.parameters());
  uint64_t need = gpu_bytes + (uses_host ? memory_need(model, host.schedule, target) : trained);
  if (engine_executables > 0) {
    target.plan = Plan::kFused;
    target.program_budget /= engine_executables;
    const Planned engine = plan(model, request, target);
    made.engine_refusal = engine.refusal;
    if (made.engine_refusal) return made;
    made.engine = engine.schedule.decisions;
    made.host.cache_slots = made.engine.cache_slots;
    made.caches = engine.schedule.caches;
    made.cache_dtype = DType::kF16;
    need += memory_need(model, engine.schedule, target, engine_executables) - trained;
  }

  uint64_t cache = 0;
  for (const Shape& shape : made.caches) cache += shape.elements() * size_of(made.cache_dtype);
  // The engine prefills a batch's sequences in a cache of one.
  cache *= request.rows + (engine_executables > 0 && request.rows > 1 ? 1 : 0);
  if (need + cache <= target.memory_bytes) return made;
  std::vector<Remedy> ways;
  if (need < target.memory_bytes && request.rows > 1)
    ways.push_back({Setting::kBatchSize, "", "a smaller"});
  if (need < target.memory_bytes) ways.push_back({Setting::kContext, "", "a smaller"});
  if (gpu_bytes > 0) ways.push_back({Setting::kPrefillDevice, "cpu"});
  if (engine_executables > 1) ways.push_back({Setting::kDevice, "cpu"});
  if (request.int8.mode == Quantize::kNone) ways.push_back({Setting::kQuantize, "w8"});
  ways.push_back({{}, "a smaller model"});
  made.refusal.emplace(fmt::format("generating needs {:.1f} GB of memory for the model and {:.1f} "
                                   "for a context of {} tokens, "
                                   "and may have {:.1f}",
                                   gigabytes(need), gigabytes(cache), request.cache_capacity,
                                   gigabytes(target.memory_bytes)),
                       ways);
  return made;
}

}  // namespace propane::device
