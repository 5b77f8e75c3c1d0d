// Where the goal is a loss: logits -> cross_entropy(targets, logits).
#include "compiler/passes/passes.h"

namespace propane::compiler {

using namespace graph;

void attach_loss(Unit& unit) {
  const Goal goal = unit.decisions.request.goal;
  if (goal != Goal::kLoss && goal != Goal::kGradients) return;
  Graph& graph = unit.graph;
  graph.set_origin(graph.maker(graph.result).origin);
  const Value targets =
      graph.add(Input{Input::Name::kTargetIds, 1, graph.type(graph.result).scored})[0];
  graph.result = emit(CrossEntropy{}, {targets, {&graph, graph.result}}).id;
}

}  // namespace propane::compiler
