#include "compiler/host_int8.h"

#include <algorithm>

namespace propane::compiler {

using namespace graph;

DType quantized_dtype(const Graph& graph, const Placement& placement, ValueId id, DType wide) {
  const auto any_node = [&](const auto& test) { return std::ranges::any_of(graph.nodes(), test); };
  // Beside an engine, int8 is the engine's: the host reads little but a row for each token.
  if (any_node([&](const Node& node) { return placement.on_engine(graph, node); })) return wide;
  const bool is_table = std::ranges::any_of(graph.consumers(id), [&](int reader) {
    const Node& node = graph.nodes()[reader];
    return is<Embedding>(node.op) || placement.in_head(node);
  });
  if (!is_table) return kInt8Words;
  // GPT-2's last norm leaves a few channels in the hundreds, which multiply the classifier's
  // rounding, and its positions have outliers too.
  if (any_node([](const Node& node) { return is<Positions>(node.op); })) {
    return wide == DType::kF32 ? DType::kF16 : wide;
  }
  return kInt8Words;
}

}  // namespace propane::compiler
