#include "compiler/compile.h"

#include <algorithm>

#include "base/error.h"
#include "compiler/caching.h"
#include "compiler/classifier.h"
#include "compiler/memory.h"
#include "compiler/passes.h"
#include "compiler/scheduler.h"
#include "compiler/tiling.h"
#include "graph/autodiff.h"

namespace propane::compiler {
namespace {

using graph::Graph;
using Pass = Graph (*)(const Graph&, const PassContext&);

Graph drop_dead_nodes(const Graph& graph, const PassContext& /*context*/) {
  return graph::drop_dead_nodes(graph);
}

// Before differentiation, so that the backward pass gets the same shapes.
constexpr Pass kForwardPasses[] = {stack_linears, tile_linears, drop_dead_nodes};
// Dead nodes go last: every other pass leaves some behind.
constexpr Pass kStepPasses[] = {expand_attention, recompute_values, drop_dead_nodes};

// Padding follows the real tokens, so the causal mask hides it, and it has no target.
int64_t padded_seq(const Options& options, bool uses_engine) {
  return uses_engine && options.cache_capacity == 0 ? round_up(options.seq, 64) : options.seq;
}

// The tokens are what a weight's gradient contracts over. On the host, this bounds the activations.
int64_t most_rows(const Options& options, bool uses_engine) {
  const int64_t limit = target::kFastContraction / padded_seq(options, uses_engine);
  return ceil_div(options.rows, ceil_div(options.rows, std::max<int64_t>(limit, 1)));
}

std::vector<Plan> plans_of(const graph::Model& model, const Options& options) {
  std::vector<Plan> plans;
  for (const graph::Call& call : model.calls()) {
    plans.push_back(options.block_plans.empty() ? options.plan
                                                : options.block_plans.at(call.block));
  }
  return plans;
}

bool any_on_engine(const std::vector<Plan>& plans) {
  return std::ranges::count(plans, Plan::kHost) < std::ssize(plans);
}

void check_sizes(const Graph& graph, const PassContext& context, PassShape pass) {
  for (const graph::Node& node : graph.nodes()) {
    if (!context.placement.on_engine(graph, node)) continue;
    const target::Chip& chip = *context.chip;
    for (const auto* ids : {&node.inputs, &node.outputs}) {
      for (const graph::ValueId id : *ids) {
        const Shape& shape = graph.shape(id);
        const int64_t queries = graph::is_scores(shape) ? pass.seq * shape[2] : pass.tokens();
        if (queries > chip.max_extent) {
          throw Error(
              "--seq-len {} needs an axis of {}, and {} takes up to {}; use --seq-len {} "
              "or less, or --device cpu",
              pass.seq, queries, chip.name, chip.max_extent,
              chip.max_extent * pass.seq / queries / 64 * 64);
        }
        if (shape.cols() > chip.max_extent) {
          throw Error("the model has a layer {} wide, and {} takes up to {}; use --device cpu",
                      shape.cols(), chip.name, chip.max_extent);
        }
      }
    }
  }
}

Schedule compile_with(const graph::Model& model, const Options& options, Tiling tiling) {
  const std::vector<Plan> plans = plans_of(model, options);
  const bool uses_engine = any_on_engine(plans);
  const PassContext context{Placement(plans, model, options), options.chip, options.recompute,
                            tiling.tile_words};

  Graph graph = model.inlined();
  for (const Pass pass : kForwardPasses) graph = pass(graph, context);
  if (options.cache_capacity > 0) graph = use_cache(graph, context.placement, options);
  if (options.goal == Goal::kLoss || options.goal == Goal::kGradients) {
    graph = graph::attach_loss(std::move(graph));
  }
  if (options.goal == Goal::kGradients) graph = graph::differentiate(std::move(graph));
  for (const Pass pass : kStepPasses) graph = pass(graph, context);

  const PassShape pass{tiling.rows, padded_seq(options, uses_engine)};
  check_sizes(graph, context, pass);
  Options settled = options;
  if (uses_engine) settled.precision = Precision::kF32;
  Schedule schedule = write_schedule(model, graph, context.placement, pass, settled);
  chunk_classifier(schedule);
  take_loss_in_place(schedule);
  plan_memory(schedule);
  return schedule;
}

}  // namespace

Schedule compile(const graph::Model& model, const Options& options) {
  const bool uses_engine = any_on_engine(plans_of(model, options));
  PROPANE_CHECK(!uses_engine || options.chip != nullptr, "an engine's plan needs a chip");
  Tiling tiling{options.cache_capacity > 0 ? 1 : most_rows(options, uses_engine)};
  if (uses_engine && options.goal == Goal::kGradients) {
    tiling = choose_tiling(model, options, tiling, compile_with);
  }
  return compile_with(model, options, tiling);
}

}  // namespace propane::compiler
