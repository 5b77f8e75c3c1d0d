// Marks the nodes that run on the engine. No later pass changes the graph's structure.
#include "compiler/passes/passes.h"
#include "compiler/placement.h"

namespace propane::compiler {

void place_nodes(Unit& unit) {
  graph::Graph& graph = unit.graph;
  for (int i = 0; i < std::ssize(graph.nodes()); ++i) {
    if (belongs_on_engine(graph, graph.nodes()[i], unit.decisions)) graph.place_on_engine(i);
  }
}

}  // namespace propane::compiler
