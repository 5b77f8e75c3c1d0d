// Where a session gets the weights that it does not train. It keeps only their working copies.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "graph/parameter.h"

namespace propane::runtime {

// Fills `values` with whole rows of one of a model's frozen(), from `first_row` on; a vector is one
// row. Called only while a session is being made, from one thread. May throw Error.
using ReadFrozen = std::function<void(const graph::Parameter& parameter, int64_t first_row,
                                      std::span<float> values)>;

}  // namespace propane::runtime
