// Projections of one value whose weights lie end to end become one wider projection:
// linear(x, q), linear(x, k) -> split(linear(x, q and k)).
#include <map>

#include "compiler/passes/passes.h"
#include "compiler/placement.h"

namespace propane::compiler {

using namespace graph;

void stack_linears(Unit& unit) {
  const Graph& graph = unit.graph;
  const auto weight_of = [&](const Node& node) {
    return is<Linear>(node.op) ? graph.weight(node.inputs[1]) : nullptr;
  };
  std::map<ValueId, Value> stacked;
  unit.graph = rebuild(graph, [&](Graph& into, const Node& node, const Values& inputs) -> Values {
    if (weight_of(node) == nullptr) return into.add(node.op, inputs);
    if (stacked.contains(node.outputs[0])) return {stacked[node.outputs[0]]};

    Parameter whole = *weight_of(node);
    Split split{{whole.shape[0]}};
    std::vector<ValueId> results = node.outputs;
    for (const int index : graph.readers(node.inputs[0])) {
      const Node& sibling = graph.nodes()[index];
      const Parameter* next = weight_of(sibling);
      if (next == nullptr || next->frozen != whole.frozen || next->role != whole.role ||
          next->offset != whole.end() || sibling.origin != node.origin ||
          sibling.outputs[0] < node.outputs[0] ||
          whole.shape[0] + next->shape[0] > most_outputs(graph, node, unit.decisions)) {
        continue;
      }
      whole.shape = whole.shape.with(0, whole.shape[0] + next->shape[0]);
      split.widths.push_back(next->shape[0]);
      results.push_back(sibling.outputs[0]);
    }
    if (results.size() == 1) return into.add(node.op, inputs);
    const Values parts = into.add(split, {emit(Linear{}, {inputs[0], into.add(Weight{whole})[0]})});
    for (size_t i = 0; i < parts.size(); ++i) stacked[results[i]] = parts[i];
    return {parts[0]};
  });
}

}  // namespace propane::compiler
