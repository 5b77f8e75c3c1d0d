#include "compiler/scaling.h"

namespace propane::compiler {

float boost_of(const graph::Graph& graph, graph::ValueId id, bool scaling) {
  using namespace graph;
  const Node& node = graph.nodes()[graph.producer(id)];
  const bool small =
      (is<Weight>(node.op) && graph.shape(id).rank() == 2) || is<CrossEntropyGrad>(node.op) ||
      (is<Split>(node.op) && is<CrossEntropyGrad>(graph.producing_op(node.inputs[0])));
  // Only the matmuls know how to undo it. TakeChannels reads the value on the host, without it.
  const bool undone = std::ranges::all_of(graph.consumers(id), [&](int reader) {
    return is<Linear, LinearInputGrad, LinearWeightGrad, TakeChannels>(graph.nodes()[reader].op);
  });
  return scaling && small && undone ? kBoost : 1;
}

}  // namespace propane::compiler
