// GEMM in fp32 or int16 arithmetic on operands of any float type.
#pragma once

#include "kernels/gemm.h"

namespace propane::kernels {

bool has_fast_int16();

// It gives the same bits with any number of threads.
void blocked_gemm(const Matrix& a, const Matrix& b, const Matrix& c, GemmOptions options);

}  // namespace propane::kernels
