// The accumulator's rule, stated as plainly as it can be, for the fast kernel to answer to.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "engine/emu/kernels/arithmetic.h"

namespace propane::engine::emu {

enum class Rounding { kTiesAway, kTiesEven, kTowardZero };

inline double plain_round(double x, Rounding rounding) {
  if (x == 0 || std::isnan(x)) return 0;
  if (std::isinf(x)) return x;
  const double spacing = std::ldexp(1, std::max(std::ilogb(x), -14) - 10);
  double steps = std::trunc(x / spacing);
  if (rounding == Rounding::kTiesAway) steps = std::round(x / spacing);
  if (rounding == Rounding::kTiesEven) steps = std::nearbyint(x / spacing);
  return std::abs(steps * spacing) > 65504 ? x * INFINITY : steps * spacing + 0.0;
}

inline double plain_product(double a, double b) {
  if (a == 0 || b == 0) return 0;
  if (std::isinf(a * b)) return a * b;
  if (std::max(std::ilogb(a), -14) + std::max(std::ilogb(b), -14) < -16) return 0;
  return std::round(a * b * 65536) / 65536;
}

// Doubles hold all of these sums exactly.
inline double plain_dot(const Arithmetic& chip, bool truncates, const float* a, const float* b,
                        int64_t b_stride, int64_t length) {
  double overflow = 0;
  const auto watch = [&](double value) {
    if (overflow == 0 && std::abs(value) >= 32768) overflow = value * INFINITY;
    return overflow == 0 ? value : 0;
  };
  const int64_t lanes = chip.four_lanes ? 4 : 1;
  double total = 0;
  for (int64_t first = 0; first < length; first += lanes) {
    double group = 0;
    for (int64_t k = first; k < std::min(first + lanes, length); ++k) {
      const double term = watch(plain_product(a[k], b[k * b_stride]));
      const int gap = group == 0 || term == 0 ? 0 : std::ilogb(group) - std::ilogb(term);
      group = watch((gap <= -12 ? 0 : group) + (gap >= 12 ? 0 : term));
    }
    total = watch(total + group);
  }
  const Rounding nearest = chip.ties_away ? Rounding::kTiesAway : Rounding::kTiesEven;
  const double result = watch(plain_round(total, truncates ? Rounding::kTowardZero : nearest));
  if (overflow == 0) return result;
  return chip.overflow_is_zero ? 0 : overflow;
}

}  // namespace propane::engine::emu
