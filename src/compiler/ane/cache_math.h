// Attention over a cache, in the forms that the engine runs.
#pragma once

#include "compiler/ane/math.h"

namespace propane::compiler {

struct CacheOperands {
  Tensor q, k, v;  // Activations.
  Tensor cache;    // [1, (key heads then value heads) * rows, capacity, head_dim]
  Tensor mask;     // [1, 1, 1 or queries, capacity]
};

// Each query attends to the slots that in.mask leaves, and to the keys of k that `mask` shows.
Tensor attend_beside_cache(const CacheOperands& in, graph::Mask mask, MicroBatch batch,
                           bool scaling, Monitor& monitor);

}  // namespace propane::compiler
