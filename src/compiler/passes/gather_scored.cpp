// With ragged rows, whatever only the loss reads is computed only for the tokens that have a
// target: linear(norm(x + y)) -> linear(norm(gather(x) + gather(y))). That is the head and, on the
// host, all that follows the last layer's attention. On the engine the layer stays whole, since a
// gather would part its program.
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
                     (node.origin.role == BlockRole::kLayer && !unit.decisions.uses_engine());
    narrows[i] = may && !node.inputs.empty() && !node.traits().has(kPositional) &&
                 std::ranges::all_of(node.outputs, [&](ValueId id) {
                   return std::ranges::all_of(graph.readers(id),
                                              [&](int reader) -> bool { return narrows[reader]; });
                 });
  }

  Value indices;
  Values gathered(graph.value_count());
  unit.graph = rebuild(graph, [&](Graph& into, const Node& node, Values in) {
    for (size_t i = 0; narrows[&node - nodes.data()] && i < in.size(); ++i) {
      if (in[i].type().scored || !in[i].type().has_row_per_token()) continue;
      if (!indices) indices = into.add(Input{Input::Name::kScoredIndices, 1, true})[0];
      Value& rows = gathered[node.inputs[i]];
      if (!rows) rows = emit(Gather{}, {in[i], indices});
      in[i] = rows;
    }
    return into.add(node.op, in);
  });
}

}  // namespace propane::compiler
