// Reverse-mode differentiation: appends the backward pass of the result, each token weighted by an
// input, with an accumulate for every use of a trained weight. What only frozen weights needed is
// left dead.
#include <algorithm>

#include "base/error.h"
#include "compiler/passes/passes.h"

namespace propane::compiler {

namespace {

using namespace graph;

Values handles(Graph& graph, const std::vector<ValueId>& ids) {
  Values values;
  for (const ValueId id : ids) values.push_back({&graph, id});
  return values;
}

Values gradient_of(const Op& op, const Backward& backward) {
  return std::visit(
      [&](const auto& kind) -> Values {
        if constexpr (requires { kind.gradient(backward); }) {
          return kind.gradient(backward);
        } else {
          PROPANE_BUG("{} has no gradient", kind.kTraits.name);
        }
      },
      op);
}

}  // namespace

void differentiate(Unit& unit) {
  if (!unit.schedule.trains()) return;
  Graph& graph = unit.graph;
  Values gradients(graph.value_count());
  const auto turn_back = [&](Origin origin) { graph.set_origin({origin.role, origin.call, true}); };
  turn_back(graph.maker(graph.result).origin);
  gradients[graph.result] =
      graph.add(Input{Input::Name::kLossWeights, 1, graph.type(graph.result).scored})[0];
  for (int i = graph.producer(graph.result); i >= 0; --i) {
    const Node node = graph.nodes()[i];  // This is a copy, since the graph grows.
    Values d_out;
    for (const ValueId id : node.outputs) d_out.push_back(gradients[id]);
    if (node.inputs.empty() || std::ranges::none_of(d_out, &Value::operator bool)) continue;

    turn_back(node.origin);
    const Values d_in =
        gradient_of(node.op, {handles(graph, node.inputs), handles(graph, node.outputs), d_out});
    for (size_t k = 0; k < d_in.size(); ++k) {
      if (!d_in[k]) continue;
      const ValueId id = node.inputs[k];
      if (const Parameter* weight = graph.weight(id)) {
        if (!weight->frozen) emit(Accumulate{weight->offset}, {d_in[k]});
      } else {
        gradients[id] = gradients[id] ? gradients[id] + d_in[k] : d_in[k];
      }
    }
  }
}

}  // namespace propane::compiler
