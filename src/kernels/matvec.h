// A few rows times a matrix, which GEMM libraries do slowly.
#pragma once

#include "kernels/convert.h"

namespace propane::kernels {

// y = x w', where x is [m, k], w is [n, k] and y is [m, n], each of any float type. Sums are fp32.
// w is read once, and a row of y is the same to the bit whatever rows stand beside it.
void matvec(const Matrix& x, const Matrix& w, const Matrix& y, Write write = Write::kAssign);

}  // namespace propane::kernels
