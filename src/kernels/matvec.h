// One row times a matrix, which GEMM libraries do slowly.
#pragma once

#include "kernels/matrix.h"

namespace propane::kernels {

// y = x w', where x is [1, k], w is [n, k] and y is [1, n], each of any float type. Sums are fp32.
void matvec(const Matrix& x, const Matrix& w, const Matrix& y);

}  // namespace propane::kernels
