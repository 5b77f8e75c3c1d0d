// On the engine, whose own attention op ignores a constant mask:
// attention(q, k, v) -> mix_keys(softmax(scores(q, k)), v), and its gradient likewise.
#include <cmath>

#include "compiler/passes/passes.h"
#include "compiler/placement.h"

namespace propane::compiler {

using namespace graph;

void expand_attention(Unit& unit) {
  const Graph& graph = unit.graph;
  unit.graph = rebuild(graph, [&](Graph& into, const Node& node, const Values& in) -> Values {
    const auto* forward = std::get_if<Attention>(&node.op);
    const auto* backward = std::get_if<AttentionGrad>(&node.op);
    if ((forward == nullptr && backward == nullptr) ||
        !belongs_on_engine(graph, node, unit.decisions)) {
      return into.add(node.op, in);
    }
    const auto [head_dim, mask] = forward != nullptr ? *forward : backward->of;
    const float scale = 1 / std::sqrt(static_cast<float>(head_dim));
    const Value q = in[0], k = in[1], v = in[2];
    const Value scores = emit(Scores{head_dim, scale}, {q, k});
    const Value p = emit(Softmax{q.channels() / k.channels(), mask}, {scores});
    if (forward != nullptr) return {emit(MixKeys{}, {p, v})};

    const Value dy = in[3];
    const Value ds = emit(SoftmaxGrad{}, {p, emit(Scores{head_dim}, {dy, v})});
    return {emit(MixKeys{scale}, {ds, k}), emit(MixQueries{scale}, {ds, q}),
            emit(MixQueries{}, {p, dy})};
  });
}

}  // namespace propane::compiler
