// Where the decisions put a node or a weight. Passes may ask before the graph is finished.
#pragma once

#include "compiler/decisions.h"

namespace propane::compiler {

// No wider classifier or convolution has been seen to run, though the compiler's tables allow one
// from M4 on.
inline constexpr int64_t kMostOutputs = 32000;

bool belongs_on_engine(const graph::Graph& graph, const graph::Node& node,
                       const Decisions& decisions);
// Says whether the engine's programs hold this value as a constant.
bool is_baked(const graph::Graph& graph, graph::ValueId id, const Decisions& decisions);
// The most outputs that this projection may have.
int64_t most_outputs(const graph::Graph& graph, const graph::Node& linear,
                     const Decisions& decisions);
int64_t widest_tile(const target::Chip& chip);

}  // namespace propane::compiler
