// Rewrites of a graph that keep what it computes.
#pragma once

#include "compiler/placement.h"
#include "graph/graph.h"
#include "target/chip.h"

namespace propane::compiler {

struct PassContext {
  Placement placement;
  const target::Chip* chip;  // Null if nothing is on the engine.
  bool recompute;
  int64_t tile_words = 0;  // See Tiling.
};

// Projections of one value whose weights lie end to end become one wider projection.
graph::Graph stack_linears(const graph::Graph& graph, const PassContext& context);

// A projection with more outputs than the chip takes, such as a classifier, is cut into tiles.
graph::Graph tile_linears(const graph::Graph& graph, const PassContext& context);

// On the engine, attention is matmul, mask, softmax, matmul: its fused op ignores a constant mask.
graph::Graph expand_attention(const graph::Graph& graph, const PassContext& context);

// A fused backward pass works cheap values out again: it has only so many inputs, and arithmetic
// costs the engine less than traffic. With `recompute`, every layer works all its values out again.
graph::Graph recompute_values(const graph::Graph& graph, const PassContext& context);

}  // namespace propane::compiler
