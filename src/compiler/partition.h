// Orders a graph's work, and gathers the engine's share into regions of one program each.
#pragma once

#include <variant>
#include <vector>

#include "compiler/placement.h"

namespace propane::compiler {

struct Region {
  std::vector<int> nodes;
  std::vector<graph::ValueId> inputs;
  std::vector<graph::ValueId> outputs;
};

// The index of a host node, or a region.
using Stage = std::variant<int, Region>;

// Work that only the optimizer waits for is put after the next region, to overlap with it.
std::vector<Stage> partition(const graph::Graph& graph, const Placement& placement);

}  // namespace propane::compiler
