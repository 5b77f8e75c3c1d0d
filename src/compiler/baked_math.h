// Projections whose weights are constants of the program, as 1x1 convolutions.
#pragma once

#include "compiler/baked_blob.h"
#include "compiler/engine_math.h"

namespace propane::compiler {

// factor * w x, for x of [1, channels, 1, tokens] and w as baked, its boost included. If `limited`,
// it cannot overflow, as in project().
Tensor project_baked(Tensor x, const BakedMatrix& w, float factor, bool limited, Gauge& gauge);

// A frozen vector, as [1, 1, 1, size].
Tensor baked_vector(MilBuilder& builder, int64_t offset, int64_t size);

}  // namespace propane::compiler
