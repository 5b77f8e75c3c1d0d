#include "graph/rope.h"

#include <algorithm>
#include <numbers>

namespace propane::graph {
namespace {

// Rises from 0 at the pair that turns high_turns times to 1 at the pair that turns low_turns times.
double yarn_ramp(double width, double base, const RopeScaling& scaling, double pair) {
  const auto pair_that_turns = [&](double turns) {
    const double wavelength = static_cast<double>(scaling.original_positions) / turns;
    return width / 2 * std::log(wavelength / (2 * std::numbers::pi)) / std::log(base);
  };
  double first = pair_that_turns(scaling.high_turns), last = pair_that_turns(scaling.low_turns);
  // The bound on `last` is the head's width and not its number of pairs, as in transformers.
  first = std::max(scaling.truncate ? std::floor(first) : first, 0.0);
  last = std::min(scaling.truncate ? std::ceil(last) : last, width - 1);
  return (pair - first) / (last == first ? 0.001 : last - first);
}

}  // namespace

std::vector<float> rope_frequencies(int64_t head_dim, double base, const RopeScaling& scaling) {
  const auto width = static_cast<double>(head_dim);
  std::vector<float> result(head_dim / 2);
  for (size_t i = 0; i < result.size(); ++i) {
    const double frequency = std::pow(base, -static_cast<double>(2 * i) / width);
    const double turns =
        frequency * static_cast<double>(scaling.original_positions) / (2 * std::numbers::pi);
    const double blend =
        scaling.blend == RopeScaling::Blend::kYarn
            ? 1 - yarn_ramp(width, base, scaling, static_cast<double>(i))
            : (turns - scaling.low_turns) / (scaling.high_turns - scaling.low_turns);
    const double kept = std::clamp(blend, 0.0, 1.0);
    result[i] = static_cast<float>(frequency * (kept + (1 - kept) / scaling.factor));
  }
  return result;
}

}  // namespace propane::graph
