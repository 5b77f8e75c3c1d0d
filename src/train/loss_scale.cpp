#include "train/loss_scale.h"

#include <algorithm>
#include <cmath>

namespace propane::train {

bool LossScale::lower(float range_used) {
  if (value <= kLowest) return false;
  // `range_used` grows with the scale, so a finite value tells which scale takes it below 1/2.
  const bool known = std::isfinite(range_used) && range_used >= 1;
  value = std::max(std::ldexp(value, known ? -2 - std::ilogb(range_used) : -3), kLowest);
  calm_steps = 0;
  return true;
}

void LossScale::observe(float range_used) {
  calm_steps = range_used < 0.25F ? calm_steps + 1 : 0;
  if (calm_steps < kCalmStepsToGrow) return;
  value = std::min(2 * value, kHighest);
  calm_steps = 0;
}

}  // namespace propane::train
