// Turns a pass over a whole sequence into one that continues the sequence in a cache.
#pragma once

#include <vector>

#include "compiler/options.h"
#include "compiler/placement.h"
#include "graph/graph.h"

namespace propane::compiler {

// For each attention in order: [key heads then value heads, capacity, head_dim].
std::vector<Shape> cache_shapes(const graph::Graph& graph, int64_t capacity);

// The engine cannot scatter, and its programs know no position. So there the cache is an input, the
// host gives a mask and RoPE's factors, and the host adds the new keys and values once the programs
// have run. For Goal::kCache, the graph ends at its last attention.
graph::Graph use_cache(const graph::Graph& graph, const Placement& placement,
                       const Options& options);

}  // namespace propane::compiler
