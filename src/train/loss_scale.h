// Scales the loss to keep the engine's gradients far from underflow, without overflow.
#pragma once

#include <cstdint>

namespace propane::train {

// It steers by GradientReport::range_used, since the engine may turn an overflow into a plain zero.
struct LossScale {
  static constexpr float kLowest = 0x1p-16F;
  static constexpr float kHighest = 0x1p30F;
  static constexpr int64_t kCalmStepsToGrow = 16;

  float value = 1;         // It is a power of two, so that undoing it is exact.
  int64_t calm_steps = 0;  // This many steps in a row used under a quarter of the range.

  // Call this after an overflow. Returns false if there is no lower scale.
  bool lower(float range_used);
  // Call this after a step that was applied.
  void observe(float range_used);

  bool operator==(const LossScale&) const = default;
};

}  // namespace propane::train
