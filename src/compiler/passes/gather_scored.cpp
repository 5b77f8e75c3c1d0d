// With ragged rows, whatever only the loss reads is computed only for the tokens that have a
// target: linear(norm(x + y)) -> linear(norm(gather(x) + gather(y))). That is the head and, if the
// planner so decides, all that follows the last layer's attention.
#include <algorithm>

#include "compiler/passes/passes.h"

namespace propane::compiler {

using namespace graph;

void gather_scored(Unit& unit) {
  if (unit.decisions.micro_batch.scored == 0) return;
  const Graph& graph = unit.graph;
  const std::vector<Node>& nodes = graph.nodes();
  std::vector<bool> narrows(nodes.size());
  for (size_t i = nodes.size(); i-- > 0;) {
    const Node& node = nodes[i];
    const bool may = node.origin.role == BlockRole::kHead ||
                     (node.origin.role == BlockRole::kLayer && unit.decisions.narrows_last_layer);
    // What the ids give, such as a mask, depends on the tokens before.
    narrows[i] = may && !node.inputs.empty() && graph.type(node.inputs[0]).kind != Kind::kIds &&
                 !node.traits().has(kPositional) &&
                 std::ranges::all_of(node.outputs, [&](ValueId id) {
                   return std::ranges::all_of(graph.readers(id),
                                              [&](int reader) -> bool { return narrows[reader]; });
                 });
  }

  Value indices;
  Values moved(graph.value_count()), gathered(graph.value_count());
  const auto is_whole = [](Value x) { return x.type().has_row_per_token() && !x.type().scored; };
  // All that can be gathered is gathered at once, since each gather parts a program.
  const auto gather_for = [&](Graph& into, size_t first) {
    if (!indices) indices = into.add(Input{Input::Name::kScoredIndices, 1, true})[0];
    for (size_t i = first; i < nodes.size(); ++i) {
      for (const ValueId id : nodes[i].inputs) {
        if (narrows[i] && moved[id] && is_whole(moved[id]) && !gathered[id])
          gathered[id] = emit(Gather{}, {moved[id], indices});
      }
    }
  };
  unit.graph = rebuild(graph, [&](Graph& into, const Node& node, Values in) {
    const size_t index = &node - nodes.data();
    for (size_t i = 0; narrows[index] && i < in.size(); ++i) {
      if (!is_whole(in[i])) continue;
      if (!gathered[node.inputs[i]]) gather_for(into, index);
      in[i] = gathered[node.inputs[i]];
    }
    Values out = into.add(node.op, in);
    for (size_t i = 0; i < out.size(); ++i) moved[node.outputs[i]] = out[i];
    return out;
  });
}

}  // namespace propane::compiler
