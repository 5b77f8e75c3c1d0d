// Without a library for the matrix units, our own GEMM serves every precision.
#include "kernels/blocked_gemm.h"
#include "kernels/gemm/backend.h"

namespace propane::kernels {

void backend_gemm(const Matrix& a, const Matrix& b, const Matrix& c, GemmOptions options) {
  blocked_gemm(a, b, c, options);
}

}  // namespace propane::kernels
