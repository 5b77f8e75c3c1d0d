#include "kernels/elementwise.h"

#include "kernels/rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/elementwise.cpp"
#include <hwy/foreach_target.h>
// This must follow foreach_target.h.
#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace propane::kernels::HWY_NAMESPACE {

HWY_INLINE V sigmoid(V x) { return hn::Div(splat(1), hn::Add(splat(1), exp_of(hn::Neg(x)))); }

void add_row(const Matrix& a, const Matrix& b, const Matrix& sum, int64_t r) {
  const Row x(a, r), y(b, r % b.rows), out(sum, r);
  each_vector(a.cols, [&](int64_t i, int64_t n)
                          HWY_ATTR { out.store(hn::Add(x.load(i, n), y.load(i, n)), i, n); });
}

void multiply_row(const Matrix& a, const Matrix& b, const Matrix& y, int64_t r) {
  const Row left(a, r), right(b, r), out(y, r);
  each_vector(a.cols, [&](int64_t i, int64_t n) HWY_ATTR {
    out.store(hn::Mul(left.load(i, n), right.load(i, n)), i, n);
  });
}

// gelu(x) = x sigmoid(x (a + b x^2)).
constexpr float kGeluLinear = 2 * 0.797884561F;
constexpr float kGeluCubic = 0.044715F * kGeluLinear;

HWY_INLINE V gelu_gate(V x) {
  return sigmoid(hn::Mul(x, hn::MulAdd(hn::Mul(x, x), splat(kGeluCubic), splat(kGeluLinear))));
}

HWY_INLINE V gelu_slope(V x) {
  const V s = gelu_gate(x);
  const V inner = hn::Mul(x, hn::MulAdd(hn::Mul(x, x), splat(3 * kGeluCubic), splat(kGeluLinear)));
  return hn::MulAdd(hn::NegMulAdd(s, s, s), inner, s);
}

HWY_INLINE V normal_density(V x) {
  return hn::Mul(exp_of(hn::Mul(hn::Mul(x, x), splat(-0.5F))), splat(0.398942280F));
}

// This is formula 26.2.17 of Abramowitz and Stegun, which errs by less than 7.5e-8.
HWY_INLINE V normal_distribution(V x) {
  const V t = hn::Div(splat(1), hn::MulAdd(hn::Abs(x), splat(0.2316419F), splat(1)));
  V sum = splat(0);
  for (const float b : {1.330274429F, -1.821255978F, 1.781477937F, -0.356563782F, 0.319381530F})
    sum = hn::Mul(hn::Add(sum, splat(b)), t);
  const V tail = hn::Mul(sum, normal_density(x));
  return hn::IfThenElse(hn::Lt(x, splat(0)), tail, hn::Sub(splat(1), tail));
}

HWY_FLATTEN void gelu_row(const Matrix& x, bool exact, const Matrix& y, int64_t r) {
  const Row in(x, r), out(y, r);
  each_vector(y.cols, [&](int64_t i, int64_t n) HWY_ATTR {
    const V v = in.load(i, n);
    out.store(hn::Mul(v, exact ? normal_distribution(v) : gelu_gate(v)), i, n);
  });
}

HWY_FLATTEN void gelu_grad_row(const Matrix& x, bool exact, const Matrix& dy, const Matrix& dx,
                               int64_t r) {
  const Row in(x, r), d_out(dy, r), d_in(dx, r);
  each_vector(x.cols, [&](int64_t i, int64_t n) HWY_ATTR {
    const V v = in.load(i, n);
    const V slope =
        exact ? hn::MulAdd(v, normal_density(v), normal_distribution(v)) : gelu_slope(v);
    d_in.store(hn::Mul(d_out.load(i, n), slope), i, n);
  });
}

// It gives factor * max(x, 0) * other.
HWY_FLATTEN void times_relu_row(const Matrix& x, float factor, const Matrix& other, const Matrix& y,
                                int64_t r) {
  const Row in(x, r), others(other, r), out(y, r);
  each_vector(x.cols, [&](int64_t i, int64_t n) HWY_ATTR {
    const V positive = hn::Max(in.load(i, n), splat(0));
    out.store(hn::Mul(hn::Mul(positive, splat(factor)), others.load(i, n)), i, n);
  });
}

HWY_FLATTEN void swiglu_row(const Matrix& gate, const Matrix& up, const Matrix& y, int64_t r) {
  const Row gates(gate, r), ups(up, r), out(y, r);
  each_vector(y.cols, [&](int64_t i, int64_t n) HWY_ATTR {
    const V g = gates.load(i, n);
    out.store(hn::Mul(hn::Mul(g, sigmoid(g)), ups.load(i, n)), i, n);
  });
}

HWY_FLATTEN void swiglu_grad_row(const Matrix& gate, const Matrix& up, const Matrix& dy,
                                 const Matrix& d_gate, const Matrix& d_up, int64_t r) {
  const Row gates(gate, r), ups(up, r), dys(dy, r), d_gates(d_gate, r), d_ups(d_up, r);
  each_vector(dy.cols, [&](int64_t i, int64_t n) HWY_ATTR {
    const V g = gates.load(i, n), d = dys.load(i, n);
    const V s = sigmoid(g), silu = hn::Mul(g, s);
    const V slope = hn::MulAdd(silu, hn::Sub(splat(1), s), s);
    d_gates.store(hn::Mul(hn::Mul(d, ups.load(i, n)), slope), i, n);
    d_ups.store(hn::Mul(d, silu), i, n);
  });
}

}  // namespace propane::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace propane::kernels {

HWY_EXPORT(add_row);
HWY_EXPORT(multiply_row);
HWY_EXPORT(gelu_row);
HWY_EXPORT(gelu_grad_row);
HWY_EXPORT(times_relu_row);
HWY_EXPORT(swiglu_row);
HWY_EXPORT(swiglu_grad_row);

void add(const Matrix& a, const Matrix& b, const Matrix& sum) {
  for_each_row(sum, [&](int64_t r) { HWY_DYNAMIC_DISPATCH(add_row)(a, b, sum, r); });
}

void multiply(const Matrix& a, const Matrix& b, const Matrix& y) {
  for_each_row(y, [&](int64_t r) { HWY_DYNAMIC_DISPATCH(multiply_row)(a, b, y, r); });
}

void gelu(const Matrix& x, bool exact, const Matrix& y) {
  for_each_row(y, [&](int64_t r) { HWY_DYNAMIC_DISPATCH(gelu_row)(x, exact, y, r); });
}

void gelu_grad(const Matrix& x, bool exact, const Matrix& dy, const Matrix& dx) {
  for_each_row(dx, [&](int64_t r) { HWY_DYNAMIC_DISPATCH(gelu_grad_row)(x, exact, dy, dx, r); });
}

void relu_squared(const Matrix& x, const Matrix& y) {
  for_each_row(y, [&](int64_t r) { HWY_DYNAMIC_DISPATCH(times_relu_row)(x, 1, x, y, r); });
}

void relu_squared_grad(const Matrix& x, const Matrix& dy, const Matrix& dx) {
  for_each_row(dx, [&](int64_t r) { HWY_DYNAMIC_DISPATCH(times_relu_row)(x, 2, dy, dx, r); });
}

void swiglu(const Matrix& gate, const Matrix& up, const Matrix& y) {
  for_each_row(y, [&](int64_t r) { HWY_DYNAMIC_DISPATCH(swiglu_row)(gate, up, y, r); });
}

void swiglu_grad(const Matrix& gate, const Matrix& up, const Matrix& dy, const Matrix& d_gate,
                 const Matrix& d_up) {
  for_each_row(
      dy, [&](int64_t r) { HWY_DYNAMIC_DISPATCH(swiglu_grad_row)(gate, up, dy, d_gate, d_up, r); });
}

}  // namespace propane::kernels
#endif
