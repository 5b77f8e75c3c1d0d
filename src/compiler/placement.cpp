#include "compiler/placement.h"

#include <algorithm>
#include <limits>

namespace propane::compiler {

using namespace graph;

bool belongs_on_engine(const Graph& graph, const Node& node, const Decisions& decisions) {
  const Plan plan = decisions.plan_of(node.origin);
  if (!plan.on_engine || node.traits().needs_host()) return false;
  if (plan.host_scales) {
    return node.origin.role == BlockRole::kLayer &&
           node.traits().category == Category::kProjection &&
           graph.weight(node.inputs[1])->role == Role::kProjection;
  }
  // These two follow their neighbours, so that a wide value crosses in its parts.
  if (is<Split>(node.op)) return belongs_on_engine(graph, graph.maker(node.inputs[0]), decisions);
  if (is<Concat>(node.op)) {
    return graph.any_reader(node.outputs[0], [&](const Node& reader) {
      return !is<Split>(reader.op) && belongs_on_engine(graph, reader, decisions);
    });
  }
  if (plan.fused) return true;
  const Category category = node.traits().category;
  return node.origin.role == BlockRole::kLayer && category != Category::kNormOrSum &&
         category != Category::kWeightGradient &&
         (category != Category::kSoftmax || !plan.host_softmax);
}

bool is_baked(const Graph& graph, ValueId id, const Decisions& decisions) {
  const Parameter* weight = graph.weight(id);
  return weight != nullptr && weight->frozen && decisions.plan_of(graph.maker(id).origin).baked;
}

int64_t widest_tile(const target::Chip& chip) { return std::min(chip.max_extent, kMostOutputs); }

int64_t most_outputs(const Graph& graph, const Node& linear, const Decisions& decisions) {
  if (!belongs_on_engine(graph, linear, decisions)) return std::numeric_limits<int64_t>::max();
  if (graph.type(linear.outputs[0]).kind != Kind::kLogits) return decisions.chip->max_extent;
  return decisions.vocabulary_tile > 0 ? decisions.vocabulary_tile : widest_tile(*decisions.chip);
}

}  // namespace propane::compiler
