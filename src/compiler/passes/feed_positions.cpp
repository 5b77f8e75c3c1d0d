// A program knows its tokens' positions only if they are the same in every run. With a cache or
// with ragged rows they are not, so the host computes what follows from them, ahead of all the
// layers:
//   rope(x)          -> rotate(x, rope_factors)
//   short_conv(x, w) -> short_conv(x, w, tap_gates), unless it has a history
#include <map>

#include "compiler/passes/passes.h"
#include "compiler/placement.h"

namespace propane::compiler {

using namespace graph;

void feed_positions(Unit& unit) {
  const Decisions& decisions = unit.decisions;
  const bool ragged = decisions.request.ragged.has_value();
  if (!decisions.uses_engine() || (!ragged && decisions.cache_slots == 0)) return;
  const Graph& graph = unit.graph;
  std::map<const Node*, Value> given;
  const auto prepare = [&](Value ids) {
    std::map<std::vector<float>, Value> factors;
    std::map<int64_t, Value> gates;
    for (const Node& node : graph.nodes()) {
      if (!belongs_on_engine(graph, node, decisions)) continue;
      if (const auto* rope = std::get_if<Rope>(&node.op)) {
        Value& shared = factors[rope->frequencies()];
        given[&node] = shared = shared ? shared : emit(RopeFactors{*rope}, {ids});
      } else if (ragged && node.traits().has(kReadsNeighbours)) {
        const int64_t taps = graph.type(node.inputs[1]).shape.rows();
        Value& shared = gates[taps];
        given[&node] = shared = shared ? shared : emit(TapGates{taps}, {ids});
      }
    }
  };
  unit.graph = rebuild(graph, [&](Graph& into, const Node& node, Values in) {
    if (given.contains(&node)) in.push_back(given[&node]);
    const auto* rope = std::get_if<Rope>(&node.op);
    const Values out =
        into.add(rope != nullptr && given.contains(&node) ? Rotate{rope->inverse} : node.op, in);
    const auto* input = std::get_if<Input>(&node.op);
    if (input != nullptr && input->name == Input::Name::kTokenIds) prepare(out[0]);
    return out;
  });
}

}  // namespace propane::compiler
