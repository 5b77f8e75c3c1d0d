#include "kernels/short_conv.h"

#include "kernels/norm.h"
#include "kernels/rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/short_conv.cpp"
#include <hwy/foreach_target.h>
// This must follow foreach_target.h.
#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace propane::kernels::HWY_NAMESPACE {

HWY_FLATTEN void conv_row(const Matrix& x, const Matrix& w, const int32_t* positions,
                          const Matrix& history, const Matrix& y, int64_t t) {
  // Taps before `inside` reach past row 0.
  const int64_t last = w.rows - 1, inside = last - t,
                first = std::max<int64_t>(0, last - positions[t]);
  const Row in(x, 0), taps(w, 0), past(history.data, DType::kF32), out(y, t);
  each_vector(x.cols, [&](int64_t i, int64_t n) HWY_ATTR {
    V sum = splat(0);
    for (int64_t k = first; k <= last; ++k) {
      const V input = k < inside ? past.load((t + k) * history.stride + i, n)
                                 : in.load((t + k - last) * x.stride + i, n);
      sum = hn::MulAdd(taps.load(k * w.stride + i, n), input, sum);
    }
    out.store(sum, i, n);
  });
}

// Input t reaches output t + (last - k) through tap k. `dw` is fp32, laid out as a dense w.
HWY_FLATTEN void conv_grad_row(const Matrix& x, const Matrix& w, const int32_t* positions,
                               const Matrix& dy, const Matrix& dx, float* dw, int64_t t) {
  const int64_t last = w.rows - 1;
  int64_t inside = last;
  for (int64_t next = t + 1; inside > 0 && next < x.rows && positions[next] > 0; ++next) --inside;
  const Row in(x, t), taps(w, 0), d_out(dy, t), d_in(dx, t), d_taps(dw);
  each_vector(x.cols, [&](int64_t i, int64_t n) HWY_ATTR {
    const V input = in.load(i, n);
    V sum = splat(0);
    for (int64_t k = inside; k <= last; ++k) {
      const V d = d_out.load((last - k) * dy.stride + i, n);
      sum = hn::MulAdd(taps.load(k * w.stride + i, n), d, sum);
      d_taps.store(hn::MulAdd(input, d, d_taps.load(k * w.cols + i, n)), k * w.cols + i, n);
    }
    d_in.store(sum, i, n);
  });
}

}  // namespace propane::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace propane::kernels {

HWY_EXPORT(conv_row);
HWY_EXPORT(conv_grad_row);

void short_conv(const Matrix& x, const Matrix& w, const int32_t* positions, const Matrix& history,
                const Matrix& y) {
  for_each_row(y,
               [&](int64_t t) { HWY_DYNAMIC_DISPATCH(conv_row)(x, w, positions, history, y, t); });
}

void short_conv_grad(const Matrix& x, const Matrix& w, const int32_t* positions, const Matrix& dy,
                     const Matrix& dx, const Matrix& dw, Write dw_write) {
  const Matrix parts = partial_sums(x.rows, w.rows * w.cols, [&](int64_t t, float* sum) {
    HWY_DYNAMIC_DISPATCH(conv_grad_row)(x, w, positions, dy, dx, sum, t);
  });
  for (int64_t k = 0; k < w.rows; ++k) {
    sum_rows(parts.col_range(k * w.cols, w.cols), dw.row_range(k, 1), dw_write);
  }
}

}  // namespace propane::kernels
#endif
