// The learning rate at each step.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <optional>

namespace propane::train {

enum class Decay { kCosine, kConstant };

inline constexpr double kDefaultLearningRate = 3e-4;

struct LearningRateSchedule {
  std::optional<double> peak;
  int64_t warmup = 0;
  Decay decay = Decay::kCosine;

  // Rises in a line to `peak` at step `warmup`; the cosine then falls to a tenth of it at `steps`.
  [[nodiscard]] double at(int64_t step, int64_t steps) const {
    const double rate = peak.value_or(kDefaultLearningRate);
    const int64_t top = std::max<int64_t>(warmup, 1);
    if (step <= top) return rate * (static_cast<double>(step) / static_cast<double>(top));
    if (decay == Decay::kConstant) return rate;
    const double turn = static_cast<double>(step - top) / static_cast<double>(steps - top);
    return rate * (0.1 + 0.45 * (1 + std::cos(std::numbers::pi * turn)));
  }
};

}  // namespace propane::train
