// Random numbers that do not change with the standard library, unlike <random>'s distributions.
#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>

namespace propane {

// The SplitMix64 generator (Steele, Lea and Flood, 2014).
class Rng {
 public:
  // Streams of one seed are independent of each other.
  explicit Rng(uint64_t seed, uint64_t stream = 0) : state_(mix(mix(seed) + stream)) {}

  uint64_t next() { return mix(state_ += 0x9E3779B97F4A7C15); }
  // The result is in [0, bound). The bias, bound / 2^64, is far below anything measurable.
  uint64_t below(uint64_t bound) { return next() % bound; }
  // The result is in [0, 1).
  double uniform() { return static_cast<double>(next() >> 11) * 0x1p-53; }
  float normal() {
    const uint64_t bits = next();
    const float radius = std::sqrt(-2 * std::log(static_cast<float>((bits >> 32) + 1) * 0x1p-32F));
    const float turn = static_cast<float>(bits & 0xFFFFFF) * 0x1p-24F;
    return radius * std::cos(2 * std::numbers::pi_v<float> * turn);
  }

 private:
  static uint64_t mix(uint64_t z) {
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
    return z ^ (z >> 31);
  }

  uint64_t state_;
};

}  // namespace propane
