#include "kernels/gemm.h"

#include "base/error.h"
#include "kernels/blocked_gemm.h"
#include "kernels/gemm/backend.h"

namespace propane::kernels {
namespace {

// Rounding an operand costs about as much as using each of its elements a few dozen times.
bool int16_pays(const Matrix& a, const Matrix& c, const GemmOptions& options) {
  constexpr int64_t kLeast = 64;
  // The rows of a plain `a` are left out, so that a token's result is the same in any batch.
  return a.cols >= kLeast && c.cols >= kLeast && (!options.transpose_a || a.rows >= kLeast);
}

}  // namespace

Precision default_precision() { return has_fast_int16() ? Precision::kInt16 : Precision::kF32; }

void gemm(const Matrix& a, const Matrix& b, const Matrix& c, GemmOptions options) {
  PROPANE_CHECK(a.dtype == DType::kF32 ? c.dtype == a.dtype : b.dtype == a.dtype,
                "gemm of {} by {} into {}", name_of(a.dtype), name_of(b.dtype), name_of(c.dtype));
  options.int16 = options.int16 && int16_pays(a, c, options);
  options.int16 ? blocked_gemm(a, b, c, options) : backend_gemm(a, b, c, options);
}

}  // namespace propane::kernels
