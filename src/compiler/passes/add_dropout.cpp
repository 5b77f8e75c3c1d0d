// Puts dropout before the adapters: linear(x, a) -> linear(x * dropout_mask(ids), a). Adapters that
// read one value, as those of Q, K and V do, share its mask, and so can still be stacked. The host
// draws a layer's masks ahead of the layer, which then stays one program.
#include <map>

#include "compiler/passes/passes.h"

namespace propane::compiler {

using namespace graph;

void add_dropout(Unit& unit) {
  const float rate = unit.decisions.request.adapter_dropout;
  if (rate == 0) return;
  const Graph& graph = unit.graph;
  const auto is_adapter = [&](const Node& node) {
    return is<Linear>(node.op) && graph.weight(node.inputs[1])->role == Role::kAdapterA;
  };
  Value ids;
  Origin origin;
  std::map<ValueId, Value> masks, dropped;  // The keys are the adapters' inputs.
  unit.graph = rebuild(graph, [&](Graph& into, const Node& node, Values in) {
    if (std::exchange(origin, node.origin) != node.origin) {
      for (const Node& later : graph.nodes()) {
        if (later.origin != origin || !is_adapter(later) || masks.contains(later.inputs[0]))
          continue;
        const DropoutMask mask{rate, graph.type(later.inputs[0]).channels(), std::ssize(masks)};
        masks[later.inputs[0]] = emit(mask, {ids});
      }
    }
    if (is_adapter(node)) {
      Value& shared = dropped[node.inputs[0]];
      in[0] = shared = shared ? shared : in[0] * masks.at(node.inputs[0]);
    }
    const Values out = into.add(node.op, in);
    const auto* input = std::get_if<Input>(&node.op);
    if (input != nullptr && input->name == Input::Name::kTokenIds) ids = out[0];
    return out;
  });
}

}  // namespace propane::compiler
