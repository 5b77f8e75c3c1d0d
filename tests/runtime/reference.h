// A model's loss by plain loops in double precision, with no compiler and no kernels.
#pragma once

#include <span>

#include "graph/model.h"
#include "runtime/session.h"

namespace propane::runtime {

// The mean over the batch's targets.
double reference_loss(const graph::Model& model, std::span<const double> weights,
                      const Batch& batch, int64_t seq);

}  // namespace propane::runtime
