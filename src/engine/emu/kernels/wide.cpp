#include "engine/emu/kernels/wide.h"

#include "engine/emu/kernels/elementwise.h"

namespace propane::engine::emu {
namespace {

// oneDNN shares a longer contraction among its threads, and the sum then depends on their number.
constexpr int64_t kDepth = 256;

kernels::Gemm plan(const Product& p, int64_t depth, bool accumulate) {
  return {{nullptr, DType::kF32, p.m, depth, p.k},
          {nullptr, DType::kF32, depth, p.n, p.n},
          {nullptr, DType::kF32, p.m, p.n, p.n},
          {.accumulate = accumulate}};
}

}  // namespace

WideMatmul::WideMatmul(const Product& shape)
    : shape_(shape),
      first_depth_((shape.k - 1) % kDepth + 1),
      first_(plan(shape, first_depth_, false)) {
  if (shape.k > kDepth) rest_ = plan(shape, kDepth, true);
}

void WideMatmul::run(const Arithmetic& arithmetic, const float* a, const float* b, float* c) const {
  const Product& p = shape_;
  for (int64_t i = 0; i < p.batch; ++i, a += p.m * p.k, b += p.k * p.n) {
    float* sums = c + i * p.m * p.n;
    first_.run(a, b, sums);
    for (int64_t k = first_depth_; k < p.k; k += kDepth) rest_->run(a + k, b + k * p.n, sums);
  }
  apply(Unary::kIdentity, arithmetic, c, c, p.batch * p.m * p.n);
}

}  // namespace propane::engine::emu
