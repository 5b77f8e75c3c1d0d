// Attention over a cache, in the forms that the engine runs.
#pragma once

#include "compiler/engine_math.h"

namespace propane::compiler {

struct CacheOperands {
  Tensor q, k, v;  // Activations.
  Tensor cache;    // [1, key heads then value heads, capacity, head_dim]
  Tensor mask;     // [1, 1, 1, capacity]
};

// Each query attends to the slots that the mask leaves, and to the pass's keys up to its own.
Tensor attend_beside_cache(const CacheOperands& in, bool scaling, Gauge& gauge);

}  // namespace propane::compiler
