// Picks a token from logits.
#pragma once

#include <span>
#include <vector>

#include "base/rng.h"

namespace propane::generate {

class Sampler {
 public:
  // A temperature of 0 takes the likeliest token, and the first of equals.
  Sampler(double temperature, uint64_t seed);

  // Throws Error if a logit is not finite.
  int32_t pick(std::span<const float> logits);

 private:
  double temperature_;
  Rng rng_;
  std::vector<double> cumulative_;
};

}  // namespace propane::generate
