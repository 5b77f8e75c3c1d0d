// Causal attention for the latest tokens of a sequence whose keys and values are in a cache.
#pragma once

#include "kernels/matrix.h"

namespace propane::kernels {

// `cache` is fp32 or fp16 and a head wide. It has `capacity` rows for each head of the keys, then
// for each of the values. Row r of q stands at position + r, and sees the rows up to its own: the
// last `window` of them, or all if that is 0. A row's result does not depend on the others.
void cached_attention(const Matrix& q, const Matrix& cache, int64_t capacity, int64_t position,
                      int64_t window, const Matrix& y);
// The same for one row, at which it is much faster. It rounds differently.
void decode_attention(const Matrix& q, const Matrix& cache, int64_t capacity, int64_t position,
                      int64_t window, const Matrix& y);

}  // namespace propane::kernels
