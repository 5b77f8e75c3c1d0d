// Dropout's masks.
#pragma once

#include "kernels/matrix.h"

namespace propane::kernels {

// Sets each element of the fp32 `mask` to 0 with a chance of `rate`, and otherwise to
// 1 / (1 - rate). A token's row follows from `seed` and from the ids of its sequence up to itself,
// so it is the same wherever the token is packed, on any device and any rank.
void dropout_mask(uint64_t seed, float rate, const int32_t* ids, const int32_t* positions,
                  const Matrix& mask);

}  // namespace propane::kernels
