#include "generate/sampler.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

#include "base/refusal.h"

namespace propane::generate {
namespace {

constexpr uint64_t kStream = uint64_t{1} << 63;  // Apart from those of weights and data.

size_t find_best(std::span<const float> logits) {
  size_t best = 0;
  float most = -std::numeric_limits<float>::infinity();
  for (size_t i = 0; i < logits.size(); ++i) {
    if (!std::isfinite(logits[i])) {
      throw Refusal("its logits are not finite", {{{}, "weights from before training diverged"}},
                    Remedy{Setting::kModel});
    }
    if (logits[i] > most) most = logits[best = i];
  }
  return best;
}

double total_odds(std::span<const Sampler::Candidate> candidates) {
  double total = 0;
  for (const Sampler::Candidate& candidate : candidates) total += candidate.odds;
  return total;
}

}  // namespace

void penalize_repeats(std::span<const float> logits, std::span<const int32_t> seen, double penalty,
                      std::vector<float>& penalized) {
  const auto by = static_cast<float>(penalty);
  penalized.assign(logits.begin(), logits.end());
  for (const int32_t id : seen) penalized[id] = logits[id] < 0 ? logits[id] * by : logits[id] / by;
}

Sampler::Sampler(double temperature, uint64_t seed, int64_t top_k, double top_p, double min_p)
    : temperature_(temperature), top_k_(top_k), top_p_(top_p), min_p_(min_p), rng_(seed, kStream) {}

// Tokens that tie with the kth stay too.
float Sampler::top_k_floor(std::span<const float> logits) {
  if (top_k_ == 0 || top_k_ >= std::ssize(logits)) return std::numeric_limits<float>::lowest();
  ranked_.resize(top_k_);
  std::partial_sort_copy(logits.begin(), logits.end(), ranked_.begin(), ranked_.end(),
                         std::greater());
  return ranked_.back();
}

// The fewest of the likeliest tokens that together reach top_p.
void Sampler::keep_top_p() {
  const double total = total_odds(kept_);
  // All the tokens under this are within the tail, so most of a vocabulary need not be sorted.
  const double floor = std::min((1 - top_p_) * total / static_cast<double>(kept_.size()), 1.0);
  std::erase_if(kept_, [&](const Candidate& candidate) { return candidate.odds < floor; });
  std::ranges::stable_sort(kept_, std::greater(), &Candidate::odds);
  size_t count = 1;
  for (double sum = kept_[0].odds; count < kept_.size() && sum < top_p_ * total; ++count) {
    sum += kept_[count].odds;
  }
  kept_.resize(count);
}

std::span<const Sampler::Candidate> Sampler::candidates(std::span<const float> logits) {
  const size_t best = find_best(logits);
  if (temperature_ == 0) return kept_ = {{static_cast<int32_t>(best), 1}};

  const float floor = top_k_floor(logits);
  kept_.clear();
  for (size_t i = 0; i < logits.size(); ++i) {
    if (logits[i] < floor) continue;
    const double exponent = std::max((double{logits[i]} - logits[best]) / temperature_, -200.0);
    kept_.push_back({static_cast<int32_t>(i), std::exp(static_cast<float>(exponent))});
  }
  if (top_p_ < 1) keep_top_p();
  std::erase_if(kept_, [&](const Candidate& candidate) { return candidate.odds < min_p_; });
  return kept_;
}

int32_t Sampler::pick(std::span<const float> logits) {
  const std::span<const Candidate> kept = candidates(logits);
  const double drawn = rng_.uniform() * total_odds(kept);
  double sum = 0;
  for (const Candidate& candidate : kept) {
    sum += candidate.odds;
    if (sum > drawn) return candidate.id;
  }
  return kept.back().id;
}

}  // namespace propane::generate
