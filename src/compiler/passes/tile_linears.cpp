// A projection with more outputs than the chip takes, such as a classifier, is cut into tiles:
// linear(x, w) -> concat(linear(x, top of w), linear(x, rest of w)). An op that takes tiles gets
// them in place of the concat, so the loss can work on the engine's logits where they lie.
#include <algorithm>

#include "compiler/passes/passes.h"
#include "compiler/placement.h"

namespace propane::compiler {

using namespace graph;

void tile_linears(Unit& unit) {
  const Graph& graph = unit.graph;
  unit.graph = rebuild(graph, [&](Graph& into, const Node& node, Values inputs) -> Values {
    if (node.traits().has(kTakesTiles) && is<Concat>(into.maker(inputs.back().id).op)) {
      const std::vector<ValueId> tiles = into.maker(inputs.back().id).inputs;
      inputs.pop_back();
      for (const ValueId tile : tiles) inputs.push_back({&into, tile});
      const Values outputs = into.add(node.op, inputs);
      return outputs[0].type().kind == Kind::kLogits ? into.add(Concat{}, outputs) : outputs;
    }
    const Parameter* whole = is<Linear>(node.op) ? graph.weight(node.inputs[1]) : nullptr;
    if (whole == nullptr) return into.add(node.op, inputs);
    const int64_t rows = whole->shape[0], cols = whole->shape[1];
    const int64_t most = most_outputs(graph, node, unit.decisions);
    if (rows <= most) return into.add(node.op, inputs);
    const int64_t step = piece_size(rows, most);
    Values tiles;
    for (int64_t row = 0; row < rows; row += step) {
      Parameter tile = *whole;
      tile.offset += row * cols;
      tile.shape = {std::min(step, rows - row), cols};
      tiles.push_back(emit(Linear{}, {inputs[0], into.add(Weight{tile})[0]}));
    }
    return into.add(Concat{}, tiles);
  });
}

}  // namespace propane::compiler
