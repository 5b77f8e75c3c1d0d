// RMSNorm. The gain is one row; if it is narrower than x, each run of that width is normed alone.
#pragma once

#include "kernels/convert.h"

namespace propane::kernels {

void rms_norm(const Matrix& x, const Matrix& gain, float epsilon, const Matrix& y);

// `write` applies to d_gain.
void rms_norm_grad(const Matrix& x, const Matrix& gain, float epsilon, const Matrix& dy,
                   const Matrix& dx, const Matrix& d_gain, Write write);

}  // namespace propane::kernels
