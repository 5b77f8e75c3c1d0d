// The values of a model's parameters, which lie end to end in one span.
#pragma once

#include <span>

#include "graph/parameter.h"
#include "model/config.h"

namespace propane::model {

// As transformers does: gains of 1, and matrices drawn from N(0, init_std^2). The result depends on
// the seed alone, not on the number of threads.
void initialize(const Config& config, std::span<const graph::Parameter> parameters, uint64_t seed,
                std::span<float> weights);

// What a parameter is multiplied by to give the same model with a residual scale of 1.
float folding_factor(const Config& config, const graph::Parameter& parameter);

bool all_finite(std::span<const float> values);

}  // namespace propane::model
