// The factors that keep the engine's sums off its floor and under its ceiling.
// docs/architecture.md derives them.
#pragma once

#include <algorithm>

namespace propane::compiler {

// Weights, probabilities and the logits' gradient are small, and the engine drops a product under
// 2^-16. They enter a matmul this many times too large, which is undone straight after it.
inline constexpr float kPrescale = 16;

// Each token of a matmul is divided by its own scale, m = max(l1(x) * bound / 2^14, 2^-6), where
// bound is at least 1 and at least any magnitude in the other operand. No partial sum can then pass
// 2^14. The factor 2^-14 comes in two parts, so that neither x nor its sum leaves fp16.
inline constexpr float kTokenScaleBeforeSum = 0x1p-8F;
inline constexpr float kTokenScaleAfterSum = 0x1p-6F;
inline constexpr float kTokenScaleFloor = 0x1p-6F;

// The host gives a program this for a weight whose largest magnitude is `largest`.
inline float weight_bound(float largest) {
  return std::max(largest * kPrescale, 1.0F) * kTokenScaleAfterSum;
}

// A program reports its worst magnitude as a share of what is safe, in units of this.
inline constexpr float kFullRange = 1024;
// Safe magnitudes. Each leaves a factor of two or more before anything overflows.
inline constexpr float kSafeValue = 0x1p15F;
inline constexpr float kSafeTokenScale = kSafeValue * kTokenScaleAfterSum;
inline constexpr float kSafeForwardSum = 0x1p14F;
// A partial sum can pass the final one, and gradients change more from step to step.
inline constexpr float kSafeBackwardSum = 0x1p13F;
inline constexpr float kOnlyFinite = 0x1p16F;

// Added to a hidden key's score. Finite, and still so after the softmax subtracts its maximum.
inline constexpr float kMasked = -0x1p15F;

}  // namespace propane::compiler
