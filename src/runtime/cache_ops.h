// Binds the ops of a cached pass to the host.
#pragma once

#include "runtime/host_ops.h"

namespace propane::runtime {

// `op` is CachedAttention, CacheAppend, CacheMask or RopeFactors.
Task bind_cache_op(const graph::Op& op, const Matrices& in, const Matrices& out, KvCache& cache);

}  // namespace propane::runtime
