// A model's loss by plain loops in double precision, with no compiler and no kernels.
#pragma once

#include <span>

#include "support/job.h"

namespace propane::runtime {

// The mean over the job's targets, with `weights` in place of its trained ones.
double reference_loss(const Job& job, std::span<const double> weights);

}  // namespace propane::runtime
