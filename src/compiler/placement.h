// Which nodes run on the engine, and which of their weights are constants there.
#pragma once

#include <vector>

#include "compiler/options.h"
#include "graph/model.h"

namespace propane::compiler {

// How many calls of one block share a program, where frozen weights are baked into it.
int64_t layers_per_program(const graph::Model& model, const Options& options);

class Placement {
 public:
  // One plan for each call of a block. The first call is the embedding, and the last the head.
  // `options` must outlive it.
  Placement(std::vector<Plan> plans, const graph::Model& model, const Options& options);

  [[nodiscard]] Plan plan_of(const graph::Node& node) const { return plans_[node.origin.call]; }
  [[nodiscard]] bool in_head(const graph::Node& node) const {
    return node.origin.call + 1 == std::ssize(plans_);
  }
  [[nodiscard]] bool on_engine(const graph::Graph& graph, const graph::Node& node) const;

  // Whether the engine's programs hold this value as a constant.
  [[nodiscard]] bool is_baked(const graph::Graph& graph, graph::ValueId id) const;
  [[nodiscard]] bool may_share_program(graph::Origin a, graph::Origin b) const {
    return a.backward == b.backward && leaders_[a.call] == leaders_[b.call];
  }
  [[nodiscard]] const Options& options() const { return *options_; }

 private:
  std::vector<Plan> plans_;
  const Options* options_;
  std::vector<bool> bakes_;   // For each call.
  std::vector<int> leaders_;  // For each call, the first of those that share its program.
};

}  // namespace propane::compiler
