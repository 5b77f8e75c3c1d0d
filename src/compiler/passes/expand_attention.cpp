// On the engine, whose own attention op ignores a constant mask:
// attention(q, k, v) -> mix_keys(softmax(scores(q, k)), v), and its gradient likewise.
#include <cmath>

#include "compiler/passes/passes.h"
#include "compiler/placement.h"

namespace propane::compiler {

namespace {

using namespace graph;

float scale_of(const Attention& op) { return 1 / std::sqrt(static_cast<float>(op.head_dim)); }

Value probabilities(const Attention& op, Value q, Value k) {
  const Value scores = emit(Scores{op.head_dim, scale_of(op)}, {q, k});
  return emit(Softmax{q.channels() / k.channels(), op.mask}, {scores});
}

Values expand(const Attention& op, const Values& in) {
  return {emit(MixKeys{}, {probabilities(op, in[0], in[1]), in[2]})};
}

Values expand(const AttentionGrad& op, const Values& in) {
  const Value q = in[0], k = in[1], v = in[2], dy = in[3], p = probabilities(op.of, q, k);
  const Value ds = emit(SoftmaxGrad{}, {p, emit(Scores{op.of.head_dim}, {dy, v})});
  return {emit(MixKeys{scale_of(op.of)}, {ds, k}), emit(MixQueries{scale_of(op.of)}, {ds, q}),
          emit(MixQueries{}, {p, dy})};
}

}  // namespace

void expand_attention(Unit& unit) {
  const Graph& graph = unit.graph;
  unit.graph = rebuild(graph, [&](Graph& into, const Node& node, const Values& in) {
    Values out;
    if (belongs_on_engine(graph, node, unit.decisions)) {
      visit_with<kComposite>(node.op, [&](const auto& op) { out = expand(op, in); });
    }
    return out.empty() ? into.add(node.op, in) : out;
  });
}

}  // namespace propane::compiler
