#include "train/loss_scale.h"

#include <algorithm>
#include <cmath>

namespace propane::train {

bool LossScale::lower(float pressure) {
  if (value <= kLowest) return false;
  // Pressure is proportional to the scale, so a finite one tells how far it is to below 1/2.
  const bool known = std::isfinite(pressure) && pressure >= 1;
  value = std::max(std::ldexp(value, known ? -2 - std::ilogb(pressure) : -3), kLowest);
  calm_steps = 0;
  return true;
}

void LossScale::observe(float pressure) {
  calm_steps = pressure < 0.25F ? calm_steps + 1 : 0;
  if (calm_steps < kCalmStepsToGrow) return;
  value = std::min(2 * value, kHighest);
  calm_steps = 0;
}

}  // namespace propane::train
