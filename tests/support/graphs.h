// A graph as text, to compare graphs and to show a failing one.
#pragma once

#include <fmt/format.h>

#include <string>

#include "graph/graph.h"

namespace propane::test {

inline std::string print(const graph::Graph& graph) {
  std::string text;
  for (const graph::Node& node : graph.nodes()) {
    for (const auto id : node.outputs) text += fmt::format("%{}{} ", id, graph.shape(id).str());
    text += fmt::format("= {}", graph::name_of(node.op));
    for (const auto id : node.inputs) text += fmt::format(" %{}", id);
    text += '\n';
  }
  return text;
}

}  // namespace propane::test
