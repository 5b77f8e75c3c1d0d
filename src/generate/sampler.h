// Picks a token from logits.
#pragma once

#include <span>
#include <vector>

#include "base/rng.h"

namespace propane::generate {

// Makes each token of `seen` less likely, once, as transformers' repetition_penalty does.
void penalize_repeats(std::span<const float> logits, std::span<const int32_t> seen, double penalty,
                      std::vector<float>& penalized);

// The temperature, top-k, top-p and min-p apply in that order, as in transformers.
class Sampler {
 public:
  struct Candidate {
    int32_t id;
    float odds;  // 1 for the likeliest.
  };

  // A temperature of 0 takes the likeliest token, and the first of equals. A `top_k` of 0, a
  // `top_p` of 1 and a `min_p` of 0 keep every token.
  Sampler(double temperature, uint64_t seed, int64_t top_k = 0, double top_p = 1, double min_p = 0);

  // Both throw Error if a logit is not finite.
  int32_t pick(std::span<const float> logits);
  // Returns what pick() draws from, in no order. It is valid until the next call.
  std::span<const Candidate> candidates(std::span<const float> logits);

 private:
  float top_k_floor(std::span<const float> logits);
  void keep_top_p();

  double temperature_;
  int64_t top_k_;
  double top_p_;
  double min_p_;
  Rng rng_;
  std::vector<Candidate> kept_;
  std::vector<float> ranked_;
};

}  // namespace propane::generate
