// Which nodes run on the engine.
#pragma once

#include <vector>

#include "compiler/options.h"
#include "graph/graph.h"

namespace propane::compiler {

class Placement {
 public:
  // One plan for each call of a block. The first call is the embedding, and the last the head.
  explicit Placement(std::vector<Plan> plans) : plans_(std::move(plans)) {}

  [[nodiscard]] Plan plan_of(const graph::Node& node) const { return plans_[node.origin.call]; }
  [[nodiscard]] bool in_head(const graph::Node& node) const {
    return node.origin.call + 1 == std::ssize(plans_);
  }
  [[nodiscard]] bool on_engine(const graph::Graph& graph, const graph::Node& node) const;

 private:
  std::vector<Plan> plans_;
};

}  // namespace propane::compiler
