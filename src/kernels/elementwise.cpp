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
  const Row left(a, r), right(b, r % b.rows), out(y, r);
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

HWY_FLATTEN void gelu_row(const Matrix& x, const Matrix& y, int64_t r) {
  const Row in(x, r), out(y, r);
  each_vector(y.cols, [&](int64_t i, int64_t n) HWY_ATTR {
    const V v = in.load(i, n);
    out.store(hn::Mul(v, gelu_gate(v)), i, n);
  });
}

HWY_FLATTEN void gelu_grad_row(const Matrix& x, const Matrix& dy, const Matrix& dx, int64_t r) {
  const Row in(x, r), d_out(dy, r), d_in(dx, r);
  each_vector(x.cols, [&](int64_t i, int64_t n) HWY_ATTR {
    const V v = in.load(i, n), s = gelu_gate(v);
    const V inner =
        hn::Mul(v, hn::MulAdd(hn::Mul(v, v), splat(3 * kGeluCubic), splat(kGeluLinear)));
    const V slope = hn::MulAdd(hn::NegMulAdd(s, s, s), inner, s);
    d_in.store(hn::Mul(d_out.load(i, n), slope), i, n);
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
HWY_EXPORT(swiglu_row);
HWY_EXPORT(swiglu_grad_row);

void add(const Matrix& a, const Matrix& b, const Matrix& sum) {
  for_each_row(sum, [&](int64_t r) { HWY_DYNAMIC_DISPATCH(add_row)(a, b, sum, r); });
}

void multiply(const Matrix& a, const Matrix& b, const Matrix& y) {
  for_each_row(y, [&](int64_t r) { HWY_DYNAMIC_DISPATCH(multiply_row)(a, b, y, r); });
}

void gelu(const Matrix& x, const Matrix& y) {
  for_each_row(y, [&](int64_t r) { HWY_DYNAMIC_DISPATCH(gelu_row)(x, y, r); });
}

void gelu_grad(const Matrix& x, const Matrix& dy, const Matrix& dx) {
  for_each_row(dx, [&](int64_t r) { HWY_DYNAMIC_DISPATCH(gelu_grad_row)(x, dy, dx, r); });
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
