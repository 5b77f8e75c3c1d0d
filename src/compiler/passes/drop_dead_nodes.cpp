// Keeps only the nodes that the result or a side effect needs.
#include "compiler/passes/passes.h"

namespace propane::compiler {

using namespace graph;

void drop_dead_nodes(Unit& unit) {
  const Graph& graph = unit.graph;
  const std::vector<Node>& nodes = graph.nodes();
  std::vector<bool> live(nodes.size());
  if (graph.result != kNoValue) live[graph.producer(graph.result)] = true;
  for (size_t i = nodes.size(); i-- > 0;) {
    if (nodes[i].traits().has(kSideEffect)) live[i] = true;
    if (!live[i]) continue;
    for (const ValueId id : nodes[i].inputs) live[graph.producer(id)] = true;
  }
  size_t index = 0;
  unit.graph = rebuild(graph, [&](Graph& into, const Node& node, const Values& inputs) {
    return live[index++] ? into.add(node.op, inputs) : Values{};
  });
}

}  // namespace propane::compiler
