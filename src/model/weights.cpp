#include "model/weights.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "base/parallel.h"
#include "base/rng.h"

namespace propane::model {
namespace {

// Each run of this many weights has a random stream of its own, so changing it changes every model.
constexpr int64_t kRun = 1 << 14;

}  // namespace

void initialize(const Config& config, std::span<const graph::Parameter> parameters, uint64_t seed,
                std::span<float> weights) {
  for (const graph::Parameter& parameter : parameters) {
    const std::span<float> values = weights.subspan(parameter.offset, parameter.shape.elements());
    if (parameter.shape.rank() == 1) {
      std::fill(values.begin(), values.end(), 1.0F);
      continue;
    }
    parallel_for(std::ssize(values), kRun, [&](int64_t begin, int64_t end) {
      Rng rng(seed, parameter.offset + begin);
      for (int64_t i = begin; i < end; ++i) values[i] = config.init_std * rng.normal();
    });
  }
}

float folding_factor(const Config& config, const graph::Parameter& parameter) {
  const bool ends_a_branch =
      parameter.name.ends_with(".o_proj.weight") || parameter.name.ends_with(".down_proj.weight");
  return ends_a_branch ? config.residual_scale : 1;
}

bool all_finite(std::span<const float> values) {
  std::atomic<bool> finite = true;
  parallel_for(std::ssize(values), kRun, [&](int64_t begin, int64_t end) {
    const auto is_finite = [](float value) { return std::isfinite(value); };
    if (!std::all_of(values.begin() + begin, values.begin() + end, is_finite)) finite = false;
  });
  return finite;
}

}  // namespace propane::model
