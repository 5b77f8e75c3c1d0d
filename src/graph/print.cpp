#include "graph/print.h"

#include <fmt/ranges.h>

namespace propane::graph {

std::string print(const Type& type) {
  constexpr const char* kForms[] = {
      "ids[tokens]",      "[tokens, {}]", "logits[tokens, {}]", "scores[tokens, {}, keys]",
      "mask[tokens, {}]", "matrix[{}]",   "words[{}]",          "channels[{}]",
      "table[{}]",        "cache[{}]"};
  std::string text = type.gradient ? "d " : "";
  text += fmt::format(fmt::runtime(kForms[static_cast<int>(type.kind)]),
                      fmt::join(type.shape.dims(), ", "));
  if (type.scored) text.replace(text.find("tokens"), 6, "scored");
  if (type.kind != Kind::kIds && type.dtype != DType::kF32) {
    text += fmt::format(" {}", name_of(type.dtype));
  }
  return type.prescale == 1 ? text : fmt::format("{} x{}", text, type.prescale);
}

std::string print(const Op& op) {
  return std::visit(
      [](const auto& kind) {
        if constexpr (requires { kind.attributes(); }) {
          return fmt::format("{}{{{}}}", kind.kTraits.name, kind.attributes());
        } else {
          return std::string(kind.kTraits.name);
        }
      },
      op);
}

std::string print(const Graph& graph, const Node& node) {
  std::string text;
  for (const ValueId id : node.outputs) {
    text += fmt::format("%{}: {}{}", id, print(graph.type(id)),
                        id == node.outputs.back() ? " = " : ", ");
  }
  text += print(node.op);
  for (const ValueId id : node.inputs) text += fmt::format(" %{}", id);
  return node.on_engine ? text + " on the engine" : text;
}

std::string print(const Graph& graph) {
  std::string text;
  for (const Shape& cache : graph.caches) text += fmt::format("cache {}\n", cache.str());
  const Origin* origin = nullptr;
  for (const Node& node : graph.nodes()) {
    if (origin == nullptr || *origin != node.origin) {
      text += fmt::format("{} {}{}:\n", name_of(node.origin.role), node.origin.call,
                          node.origin.backward ? ", backward" : "");
    }
    origin = &node.origin;
    text += fmt::format("  {}\n", print(graph, node));
  }
  return graph.result == kNoValue ? text : fmt::format("{}result %{}\n", text, graph.result);
}

}  // namespace propane::graph
