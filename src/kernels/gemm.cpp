#include "kernels/gemm.h"

#include "base/error.h"
#include "kernels/gemm/backend.h"

namespace propane::kernels {

Gemm::Gemm(const Matrix& a, const Matrix& b, const Matrix& c, Options options) {
  PROPANE_CHECK(a.dtype == DType::kF32 ? c.dtype == a.dtype : b.dtype == a.dtype,
                "gemm of {} by {} into {}", name_of(a.dtype), name_of(b.dtype), name_of(c.dtype));
  plan_ = plan_in_backend(a, b, c, options);
}

}  // namespace propane::kernels
