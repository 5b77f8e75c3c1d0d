// The factors that keep the engine's sums off its floor and under its ceiling.
// docs/architecture.md derives them.
#pragma once

#include "base/dtype.h"

namespace propane::compiler {

// The engine drops a product under 2^-16, so what is small enters a matmul this many times too
// large: weights, the values that attention mixes, and attention's gradients.
inline constexpr float kPrescale = 16;
// An adapter's B starts from zero.
inline constexpr float kAdapterPrescale = 64;
// The logits' gradient is summed over the tokens in fp16, which leaves room for only so much.
inline constexpr float kLogitsPrescale = 4;

// A token's scale enlarges it at most 64 times, and that of a gradient's row 1,024 times.
inline constexpr float kTokenScaleFloor = 0x1p-6F;
inline constexpr float kRowScaleFloor = 0x1p-10F;

// A sum overflows at 2^15. A proof of this bound leaves a quarter for the rounding of its operands.
inline constexpr float kSafeSum = 0x1.8p14F;
// A projection that is proved from its weights starts under this bound, so that they can grow.
inline constexpr float kPlannedSum = 0x1p12F;
// These bound sums that are only watched, since a partial sum can pass the final one.
inline constexpr float kSafeForwardSum = 0x1p14F;
inline constexpr float kSafeBackwardSum = 0x1p13F;
inline constexpr float kFinite = kF16Max;

// Added to a hidden key's score. It hides any score within kSafeForwardSum, and the sum is finite.
inline constexpr float kMasked = -0x1p15F;

}  // namespace propane::compiler
