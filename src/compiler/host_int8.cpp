#include "compiler/host_int8.h"

#include <algorithm>

namespace propane::compiler {

using namespace graph;

DType quantized_dtype(const Graph& graph, const Placement& placement, ValueId id, DType wide) {
  const auto any_node = [&](const auto& test) { return std::ranges::any_of(graph.nodes(), test); };
  // Beside an engine, int8 is the engine's: the host reads little but a row for each token.
  if (any_node([&](const Node& node) { return placement.on_engine(graph, node); })) return wide;
  // GPT-2's layer norms leave a few channels large in every token, so the rounding of the weights
  // that meet them does not average out. Its table of tokens is one such, as the classifier.
  const bool has_positions = any_node([](const Node& node) { return is<Positions>(node.op); });
  const bool is_sensitive = std::ranges::any_of(graph.consumers(id), [&](int reader) {
    const Node& node = graph.nodes()[reader];
    return is<Embedding>(node.op) ? has_positions : is<Bias>(graph.producing_op(node.inputs[0]));
  });
  if (!is_sensitive) return kInt8Words;
  return wide == DType::kF32 ? DType::kF16 : wide;
}

}  // namespace propane::compiler
