#include "graph/autodiff.h"

#include <algorithm>

#include "base/error.h"

namespace propane::graph {
namespace {

Values handles(Graph& graph, const std::vector<ValueId>& ids) {
  Values values;
  for (const ValueId id : ids) values.push_back({&graph, id});
  return values;
}

Values gradient_of(const Op& op, const Values& in, const Values& out, const Values& d_out) {
  return std::visit(
      [&](const auto& kind) -> Values {
        if constexpr (requires { kind.gradient(in, out, d_out); }) {
          return kind.gradient(in, out, d_out);
        } else {
          PROPANE_BUG("{} has no gradient", kind.kName);
        }
      },
      op);
}

}  // namespace

Graph attach_loss(Graph graph) {
  graph.set_origin(graph.nodes()[graph.producer(graph.result)].origin);
  const Value targets = graph.add(Input{Input::Kind::kTargetIds, 1})[0];
  graph.result = emit(CrossEntropy{}, {{&graph, graph.result}, targets}).id;
  return graph;
}

Graph differentiate(Graph graph) {
  PROPANE_CHECK(is<CrossEntropy>(graph.producing_op(graph.result)), "the result is not a loss");
  Values gradients(graph.value_count());
  const int loss = graph.producer(graph.result);
  for (int i = loss; i >= 0; --i) {
    const Node node = graph.nodes()[i];  // A copy: the graph grows.
    Values d_out;
    for (const ValueId id : node.outputs) d_out.push_back(gradients[id]);
    const bool needed = i == loss || std::ranges::any_of(d_out, &Value::operator bool);
    if (!needed || node.inputs.empty()) continue;

    graph.set_origin({node.origin.call, true});
    const Values d_in =
        gradient_of(node.op, handles(graph, node.inputs), handles(graph, node.outputs), d_out);
    for (size_t k = 0; k < d_in.size(); ++k) {
      if (!d_in[k]) continue;
      const ValueId id = node.inputs[k];
      if (const auto* weight = std::get_if<Weight>(&graph.producing_op(id))) {
        if (!weight->frozen) emit(Accumulate{weight->offset}, {d_in[k]});
      } else {
        gradients[id] = gradients[id] ? gradients[id] + d_in[k] : d_in[k];
      }
    }
  }
  return graph;
}

}  // namespace propane::graph
