#include "kernels/matvec.h"

#include "kernels/rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/matvec.cpp"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace propane::kernels::HWY_NAMESPACE {

void dot_rows(const Matrix& x, const Matrix& w, float* y, int64_t begin, int64_t end) {
  for (int64_t r = begin; r < end; ++r) y[r] = dot(Row(x, 0), Row(w, r), w.cols);
}

}  // namespace propane::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace propane::kernels {

HWY_EXPORT(dot_rows);

void matvec(const Matrix& x, const Matrix& w, const Matrix& y) {
  for_rows(w, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(dot_rows)(x, w, static_cast<float*>(y.data), begin, end);
  });
}

}  // namespace propane::kernels
#endif
