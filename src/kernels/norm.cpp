#include "kernels/norm.h"

#include <cmath>

#include "kernels/rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/norm.cpp"
#include <hwy/foreach_target.h>
// This must follow foreach_target.h.
#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace propane::kernels::HWY_NAMESPACE {

HWY_INLINE float inverse_rms(Row x, int64_t width, float epsilon) {
  return 1 / std::sqrt(dot(x, x, width) / static_cast<float>(width) + epsilon);
}

float row_length(const Matrix& x, int64_t r) {
  return std::sqrt(dot(Row(x, r), Row(x, r), x.cols) + 1e-30F);  // It is never 0.
}

void center_row(const Matrix& x, const Matrix& y, int64_t r) {
  const Row in(x, r), out(y, r);
  V sum = splat(0);
  each_vector(x.cols, [&](int64_t i, int64_t n) HWY_ATTR { sum = hn::Add(sum, in.load(i, n)); });
  const V mean = splat(sum_of(sum) / static_cast<float>(x.cols));
  each_vector(x.cols, [&](int64_t i, int64_t n)
                          HWY_ATTR { out.store(hn::Sub(in.load(i, n), mean), i, n); });
}

void norm_row(const Matrix& x, const Matrix& gain, float epsilon, const Matrix& y, int64_t r) {
  const Row w(gain, 0);
  for (int64_t col = 0; col < x.cols; col += gain.cols) {
    const Row in(x, r, col), out(y, r, col);
    const V scale = splat(inverse_rms(in, gain.cols, epsilon));
    each_vector(gain.cols, [&](int64_t i, int64_t n) HWY_ATTR {
      out.store(hn::Mul(hn::Mul(in.load(i, n), scale), w.load(i, n)), i, n);
    });
  }
}

HWY_FLATTEN void norm_grad_row(const Matrix& x, const Matrix& gain, float epsilon, const Matrix& dy,
                               const Matrix& dx, float* gain_sum, int64_t r) {
  const Row w(gain, 0), d_gain(gain_sum);
  for (int64_t col = 0; col < x.cols; col += gain.cols) {
    const Row in(x, r, col), d_out(dy, r, col), d_in(dx, r, col);
    const V scale = splat(inverse_rms(in, gain.cols, epsilon));
    V along = splat(0);
    each_vector(gain.cols, [&](int64_t i, int64_t n) HWY_ATTR {
      const V term = hn::Mul(d_out.load(i, n), hn::Mul(in.load(i, n), scale));
      d_gain.store(hn::Add(d_gain.load(i, n), term), i, n);
      along = hn::MulAdd(term, w.load(i, n), along);
    });
    const V pull = hn::Mul(splat(sum_of(along) / static_cast<float>(gain.cols)), scale);
    each_vector(gain.cols, [&](int64_t i, int64_t n) HWY_ATTR {
      const V g = hn::Mul(d_out.load(i, n), w.load(i, n));
      d_in.store(hn::Mul(hn::NegMulAdd(in.load(i, n), pull, g), scale), i, n);
    });
  }
}

}  // namespace propane::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace propane::kernels {

HWY_EXPORT(row_length);
HWY_EXPORT(center_row);
HWY_EXPORT(norm_row);
HWY_EXPORT(norm_grad_row);

void center(const Matrix& x, const Matrix& y) {
  for_each_row(x, [&](int64_t r) { HWY_DYNAMIC_DISPATCH(center_row)(x, y, r); });
}

void sum_rows(const Matrix& x, const Matrix& sum, Write write) {
  parallel_for(x.cols, 512, [&](int64_t begin, int64_t end) {
    for (int64_t r = 0; r < x.rows; ++r) {
      convert(x.row_range(r, 1).col_range(begin, end - begin), sum.col_range(begin, end - begin), 1,
              r == 0 ? write : Write::kAdd);
    }
  });
}

void unit_rows(const Matrix& x, const Matrix& y, const Matrix& lengths) {
  for_each_row(x, [&](int64_t r) {
    const float length = HWY_DYNAMIC_DISPATCH(row_length)(x, r);
    *static_cast<float*>(lengths.at(r)) = length;
    convert(x.row_range(r, 1), y.row_range(r, 1), 1 / length);
  });
}

void scale_rows(const Matrix& x, const Matrix& factors, const Matrix& y) {
  for_each_row(x, [&](int64_t r) {
    convert(x.row_range(r, 1), y.row_range(r, 1), *static_cast<const float*>(factors.at(r)));
  });
}

void rms_norm(const Matrix& x, const Matrix& gain, float epsilon, const Matrix& y) {
  for_each_row(x, [&](int64_t r) { HWY_DYNAMIC_DISPATCH(norm_row)(x, gain, epsilon, y, r); });
}

void rms_norm_grad(const Matrix& x, const Matrix& gain, float epsilon, const Matrix& dy,
                   const Matrix& dx, const Matrix& d_gain, Write write) {
  const Matrix parts = partial_sums(x.rows, gain.cols, [&](int64_t r, float* sum) {
    HWY_DYNAMIC_DISPATCH(norm_grad_row)(x, gain, epsilon, dy, dx, sum, r);
  });
  sum_rows(parts, d_gain, write);
}

}  // namespace propane::kernels
#endif
