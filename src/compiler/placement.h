// Which nodes run on the engine.
#pragma once

#include <vector>

#include "compiler/options.h"
#include "graph/graph.h"

namespace propane::compiler {

class Placement {
 public:
  // One plan for each call of a block. The last call is the head.
  explicit Placement(std::vector<Plan> plans) : plans_(std::move(plans)) {}

  [[nodiscard]] Plan plan_of(const graph::Node& node) const { return plans_[node.origin.call]; }
  [[nodiscard]] bool on_engine(const graph::Graph& graph, const graph::Node& node) const;

 private:
  std::vector<Plan> plans_;
};

}  // namespace propane::compiler
