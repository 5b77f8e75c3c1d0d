#include "generate/sampler.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace propane::generate {
namespace {

constexpr uint64_t kStream = uint64_t{1} << 63;  // Apart from those of weights and data.

}  // namespace

Sampler::Sampler(double temperature, uint64_t seed)
    : temperature_(temperature), rng_(seed, kStream) {}

int32_t Sampler::pick(std::span<const float> logits) {
  if (!std::all_of(logits.begin(), logits.end(), [](float x) { return std::isfinite(x); })) {
    throw Error("--model: its logits are not finite; use weights from before training diverged");
  }
  const auto best = std::max_element(logits.begin(), logits.end());
  if (temperature_ == 0) return static_cast<int32_t>(best - logits.begin());

  cumulative_.clear();
  double total = 0;
  for (const float logit : logits) {
    total += std::exp((double{logit} - *best) / temperature_);
    cumulative_.push_back(total);
  }
  const auto chosen =
      std::upper_bound(cumulative_.begin(), cumulative_.end() - 1, rng_.uniform() * total);
  return static_cast<int32_t>(chosen - cumulative_.begin());
}

}  // namespace propane::generate
