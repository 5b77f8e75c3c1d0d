// The pieces of attention, on fp32 blocks that stay in the cache. Included once for each target.
#if defined(PROPANE_KERNELS_ATTENTION_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef PROPANE_KERNELS_ATTENTION_INL_H_
#undef PROPANE_KERNELS_ATTENTION_INL_H_
#else
#define PROPANE_KERNELS_ATTENTION_INL_H_
#endif

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace propane::kernels::HWY_NAMESPACE {

// Element (i, k) is data[i * row_step + k * col_step].
struct Strided {
  const float* data;
  int64_t row_step;
  int64_t col_step;
};

inline Strided as_is(const Matrix& m) { return {static_cast<float*>(m.data), m.stride, 1}; }
inline Strided transposed(const Matrix& m) { return {static_cast<float*>(m.data), 1, m.stride}; }

// c = a b, or c += a b, where c is [rows, cols]: rows a multiple of 4, and cols of 2 kLanes.
template <bool kAccumulate>
HWY_NOINLINE void multiply(Strided a, const Matrix& b, const Matrix& c, int64_t rows, int64_t cols,
                           int64_t depth) {
  const int64_t b_step = b.stride, c_step = c.stride;
  for (int64_t j = 0; j < cols; j += 2 * kLanes) {
    for (int64_t i = 0; i < rows; i += 4) {
      // Eight sums in registers, enough to hide the latency of the multiply-add.
      V l0 = splat(0), r0 = l0, l1 = l0, r1 = l0, l2 = l0, r2 = l0, l3 = l0, r3 = l0;
      const float* from_a = a.data + i * a.row_step;
      const float* from_b = static_cast<float*>(b.data) + j;
      for (int64_t k = 0; k < depth; ++k, from_a += a.col_step, from_b += b_step) {
        const V left = hn::LoadU(kD, from_b), right = hn::LoadU(kD, from_b + kLanes);
        const auto step = [&](int64_t row, V& l, V& r) HWY_ATTR {
          const V x = splat(from_a[row * a.row_step]);
          l = hn::MulAdd(x, left, l);
          r = hn::MulAdd(x, right, r);
        };
        step(0, l0, r0);
        step(1, l1, r1);
        step(2, l2, r2);
        step(3, l3, r3);
      }
      const auto finish = [&](int64_t row, V l, V r) HWY_ATTR {
        float* to = static_cast<float*>(c.data) + (i + row) * c_step + j;
        hn::StoreU(kAccumulate ? hn::Add(l, hn::LoadU(kD, to)) : l, kD, to);
        hn::StoreU(kAccumulate ? hn::Add(r, hn::LoadU(kD, to + kLanes)) : r, kD, to + kLanes);
      };
      finish(0, l0, r0);
      finish(1, l1, r1);
      finish(2, l2, r2);
      finish(3, l3, r3);
    }
  }
}

// In place: the softmax of the first `visible` elements, then zeros. The row holds whole vectors.
inline void softmax_row(float* row, int64_t visible, int64_t length) {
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
inline void softmax_grad_row(Row p, Row dp, Row ds, int64_t length) {
  const V along = splat(dot(p, dp, length));
  each_vector(length, [&](int64_t i, int64_t n) HWY_ATTR {
    ds.store(hn::Mul(p.load(i, n), hn::Sub(dp.load(i, n), along)), i, n);
  });
}

}  // namespace propane::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
