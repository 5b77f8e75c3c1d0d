// The softmax of a row of attention's scores, and its gradient. Included once for each target.
#if defined(PROPANE_KERNELS_ATTENTION_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef PROPANE_KERNELS_ATTENTION_INL_H_
#undef PROPANE_KERNELS_ATTENTION_INL_H_
#else
#define PROPANE_KERNELS_ATTENTION_INL_H_
#endif

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace propane::kernels::HWY_NAMESPACE {

// Takes the softmax of the elements from `hidden` up to `visible` in place, and zeroes the rest.
// The row holds whole vectors.
inline void softmax_row(float* row, int64_t hidden, int64_t visible, int64_t length) {
  std::fill_n(row, hidden, -FLT_MAX);
  const int64_t whole = (visible + kLanes - 1) / kLanes * kLanes;
  // Hidden lanes become -FLT_MAX, whose exponential is 0.
  float* last = row + whole - kLanes;
  const V tail = first_lanes(hn::LoadU(kD, last), visible - (whole - kLanes), splat(-FLT_MAX));
  hn::StoreU(tail, kD, last);
  const V most = splat(largest(Row(row), whole));
  V sum = splat(0);
  for (int64_t i = 0; i < whole; i += kLanes) {
    const V e = exp_of(hn::Sub(hn::LoadU(kD, row + i), most));
    sum = hn::Add(sum, e);
    hn::StoreU(e, kD, row + i);
  }
  const V scale = splat(1 / sum_of(sum));
  for (int64_t i = 0; i < length; i += kLanes) {
    hn::StoreU(i < whole ? hn::Mul(hn::LoadU(kD, row + i), scale) : splat(0), kD, row + i);
  }
}

// ds = p * (dp - p . dp). ds may be dp.
inline HWY_FLATTEN void softmax_grad_row(Row p, Row dp, Row ds, int64_t length) {
  const V along = splat(dot(p, dp, length));
  each_vector(length, [&](int64_t i, int64_t n) HWY_ATTR {
    ds.store(hn::Mul(p.load(i, n), hn::Sub(dp.load(i, n), along)), i, n);
  });
}

}  // namespace propane::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
