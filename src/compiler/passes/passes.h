// The compiler's passes, in their order. Each is in the file of its name, which says what it does.
#pragma once

#include <variant>
#include <vector>

#include "compiler/ane/lower.h"
#include "compiler/schedule.h"
#include "graph/model.h"

namespace propane::compiler {

struct EngineStage : Region {
  // These two are known once it is lowered.
  int program = -1;
  Binding binding;
};

// The index of a host node, or a region.
using Stage = std::variant<int, EngineStage>;

inline std::vector<int> nodes_of(const Stage& stage) {
  const int* node = std::get_if<int>(&stage);
  return node != nullptr ? std::vector{*node} : std::get<EngineStage>(stage).nodes;
}

// The passes work first on the graph, then on its stages, and last on the schedule.
struct Unit {
  const graph::Model& model;
  const Decisions& decisions;
  graph::Graph graph;
  std::vector<Stage> stages;
  Schedule schedule{decisions};
};

void add_dropout(Unit& unit);
void gather_scored(Unit& unit);
void attach_loss(Unit& unit);
void stack_linears(Unit& unit);
void tile_linears(Unit& unit);
void use_caches(Unit& unit);
void differentiate(Unit& unit);
void feed_positions(Unit& unit);
void expand_ops(Unit& unit);
void scale_on_host(Unit& unit);
void recompute(Unit& unit);
void drop_dead_nodes(Unit& unit);
void place_nodes(Unit& unit);
void assign_dtypes(Unit& unit);
void assign_prescales(Unit& unit);
void partition(Unit& unit);
void lower_regions(Unit& unit);
void write_steps(Unit& unit);
void chunk_logits(Unit& unit);
void list_gradient_writes(Unit& unit);
void plan_memory(Unit& unit);

}  // namespace propane::compiler
