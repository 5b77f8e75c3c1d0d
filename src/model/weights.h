// The values of a model's parameters, wherever they come from.
#pragma once

#include <functional>
#include <span>

#include "graph/parameter.h"
#include "model/config.h"

namespace propane::model {

// Fills `values` with whole rows of a parameter, from `first_row` on; a vector is one row. Rows may
// be asked for in any order, from one thread at a time. May throw Error.
using ReadRows = std::function<void(const graph::Parameter& parameter, int64_t first_row,
                                    std::span<float> values)>;

// Draws weights as transformers does: gains of 1, biases of 0, and matrices from N(0, init_std^2).
// They depend on the seed and each parameter's offset, not on the threads or on how they are read.
ReadRows random_weights(const Config& config, uint64_t seed);
// Reads parameters that lie end to end in `weights`, which must outlive the result.
ReadRows rows_of(std::span<const float> weights);
// Returns the weights of the same model with a residual scale of 1.
ReadRows fold_residual_scale(const Config& config, ReadRows read);

// Hands `use` all of a parameter in order, about a megabyte of whole rows at a time. Each piece
// starts at a multiple of `rows_together`, and `use` may change it.
void read_in_pieces(const graph::Parameter& parameter, const ReadRows& read,
                    const std::function<void(std::span<float>)>& use, int64_t rows_together = 1);
// Lays the parameters end to end in `weights`.
void read_all(std::span<const graph::Parameter> parameters, const ReadRows& read,
              std::span<float> weights);

// A parameter times this factor gives the same model with a residual scale of 1.
inline float folding_factor(const Config& config, const graph::Parameter& parameter) {
  return parameter.ends_branch ? config.residual_scale : 1;
}

bool all_finite(std::span<const float> values);

}  // namespace propane::model
