// What a GEMM backend must give. The build takes one file of this folder.
#pragma once

#include "kernels/gemm.h"

namespace propane::kernels {

void backend_gemm(const Matrix& a, const Matrix& b, const Matrix& c, GemmOptions options);

}  // namespace propane::kernels
