#include "compiler/passes.h"

#include <cmath>
#include <limits>
#include <map>

namespace propane::compiler {

using namespace graph;

namespace {

const Weight* weight_of(const Graph& graph, const Node& node) {
  return is<Linear>(node.op) ? std::get_if<Weight>(&graph.producing_op(node.inputs[1])) : nullptr;
}

int64_t most_outputs(const Graph& graph, const Node& linear, const PassContext& context) {
  if (!context.placement.on_engine(graph, linear)) return std::numeric_limits<int64_t>::max();
  const bool chosen = context.tile_words > 0 && context.placement.in_head(linear);
  return chosen ? context.tile_words : context.chip->max_extent;
}

}  // namespace

Graph stack_linears(const Graph& graph, const PassContext& context) {
  std::map<ValueId, Value> stacked;
  return rebuild(graph, [&](Graph& into, const Node& node, const Values& inputs) -> Values {
    const Weight* first = weight_of(graph, node);
    if (first == nullptr) return into.add(node.op, inputs);
    if (stacked.contains(node.outputs[0])) return {stacked[node.outputs[0]]};

    Weight whole = *first;
    Split split{{first->shape[0]}};
    std::vector<ValueId> results = node.outputs;
    for (const int index : graph.consumers(node.inputs[0])) {
      const Node& sibling = graph.nodes()[index];
      const Weight* next = weight_of(graph, sibling);
      if (next == nullptr || next->frozen != whole.frozen ||
          next->offset != whole.offset + whole.shape.elements() || sibling.origin != node.origin ||
          sibling.outputs[0] < node.outputs[0] ||
          whole.shape[0] + next->shape[0] > most_outputs(graph, node, context)) {
        continue;
      }
      whole.shape = whole.shape.with(0, whole.shape[0] + next->shape[0]);
      split.widths.push_back(next->shape[0]);
      results.push_back(sibling.outputs[0]);
    }
    if (results.size() == 1) return into.add(node.op, inputs);
    const Values parts = into.add(split, {emit(Linear{}, {inputs[0], into.add(whole)[0]})});
    for (size_t i = 0; i < parts.size(); ++i) stacked[results[i]] = parts[i];
    return {parts[0]};
  });
}

Graph tile_linears(const Graph& graph, const PassContext& context) {
  return rebuild(graph, [&](Graph& into, const Node& node, const Values& inputs) -> Values {
    const Weight* whole = weight_of(graph, node);
    if (whole == nullptr || whole->shape[0] <= most_outputs(graph, node, context)) {
      return into.add(node.op, inputs);
    }
    const int64_t rows = whole->shape[0], cols = whole->shape[1];
    const int64_t count = ceil_div(rows, most_outputs(graph, node, context));
    const int64_t step = round_up(ceil_div(rows, count), 64);
    Values tiles;
    for (int64_t row = 0; row < rows; row += step) {
      const Weight tile{
          whole->offset + row * cols, {std::min(step, rows - row), cols}, whole->frozen};
      tiles.push_back(emit(Linear{}, {inputs[0], into.add(tile)[0]}));
    }
    return into.add(Concat{}, tiles);
  });
}

Graph expand_attention(const Graph& graph, const PassContext& context) {
  return rebuild(graph, [&](Graph& into, const Node& node, const Values& in) -> Values {
    if (!is<Attention, AttentionGrad>(node.op) || !context.placement.on_engine(graph, node)) {
      return into.add(node.op, in);
    }
    const auto* forward = std::get_if<Attention>(&node.op);
    const int64_t head_dim =
        forward != nullptr ? forward->head_dim : std::get<AttentionGrad>(node.op).head_dim;
    const float scale = 1 / std::sqrt(static_cast<float>(head_dim));
    const Value q = in[0], k = in[1], v = in[2];
    const Value p =
        emit(CausalSoftmax{q.channels() / k.channels()}, {emit(Scores{head_dim, scale}, {q, k})});
    if (forward != nullptr) return {emit(MixKeys{}, {p, v})};

    const Value dy = in[3];
    const Value ds = emit(SoftmaxGrad{}, {p, emit(Scores{head_dim}, {dy, v})});
    return {emit(MixKeys{scale}, {ds, k}), emit(MixQueries{scale}, {ds, q}),
            emit(MixQueries{}, {p, dy})};
  });
}

Graph recompute_values(const Graph& graph, const PassContext& context) {
  const auto fused = [&](const Node& node) {
    return context.placement.plan_of(node) == Plan::kFused &&
           context.placement.on_engine(graph, node);
  };
  const auto redoes = [&](const Node& node) {
    if (is<Input, Weight>(node.op)) return false;
    if (context.recompute && !context.placement.in_head(node)) return true;
    return fused(node) && is<RmsNorm, Center, Bias, Rope, SwiGlu, Gelu, Split, Scale>(node.op);
  };
  Values saved(graph.value_count());
  Values redone(graph.value_count());
  const auto fetch = [&](const auto& self, Graph& into, ValueId id, int call) -> Value {
    const Node& maker = graph.nodes()[graph.producer(id)];
    if (maker.origin != Origin{call, false} || !redoes(maker)) return saved[id];
    if (!redone[id]) {
      Values inputs;
      for (const ValueId input : maker.inputs) inputs.push_back(self(self, into, input, call));
      const Values outputs = into.add(maker.op, inputs);
      for (size_t i = 0; i < outputs.size(); ++i) redone[maker.outputs[i]] = outputs[i];
    }
    return redone[id];
  };
  return rebuild(graph, [&](Graph& into, const Node& node, Values inputs) {
    if (node.origin.backward && (fused(node) || context.recompute)) {
      for (size_t i = 0; i < inputs.size(); ++i) {
        inputs[i] = fetch(fetch, into, node.inputs[i], node.origin.call);
      }
    }
    Values outputs = into.add(node.op, inputs);
    for (size_t i = 0; i < outputs.size(); ++i) saved[node.outputs[i]] = outputs[i];
    return outputs;
  });
}

}  // namespace propane::compiler
