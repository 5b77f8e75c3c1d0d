#include "kernels/gemm.h"

#include "base/error.h"
#include "kernels/convert.h"
#include "kernels/gemm/backend.h"
#include "kernels/scratch.h"

namespace propane::kernels {
namespace {

Matrix wide(const Matrix& m, float* data = nullptr) {
  return {data, DType::kF32, m.rows, m.cols, m.cols};
}

Matrix pointed(Matrix m, const void* data) {
  m.data = const_cast<void*>(data);
  return m;
}

// bf16 on a CPU without it: a product of two bf16 numbers is exact in fp32.
class Widened final : public Gemm::Plan {
 public:
  Widened(const Matrix& a, const Matrix& b, const Matrix& c, Gemm::Options options)
      : a_(a), b_(b), c_(c), write_(options.accumulate ? Write::kAdd : Write::kAssign) {
    options.accumulate = false;
    inner_ = plan_in_library(wide(a), wide(b), wide(c), options);
  }

  void run(const void* a, const void* b, void* c) override {
    thread_local Scratch scratch;
    const int64_t a_size = a_.rows * a_.cols, b_size = b_.rows * b_.cols;
    float* wide_a = scratch.get(a_size + b_size + c_.rows * c_.cols);
    float* wide_b = wide_a + a_size;
    float* wide_c = wide_b + b_size;
    convert(pointed(a_, a), wide(a_, wide_a));
    convert(pointed(b_, b), wide(b_, wide_b));
    inner_->run(wide_a, wide_b, wide_c);
    convert(wide(c_, wide_c), pointed(c_, c), 1, write_);
  }

 private:
  Matrix a_, b_, c_;
  Write write_;
  std::shared_ptr<Gemm::Plan> inner_;
};

}  // namespace

Gemm::Gemm(const Matrix& a, const Matrix& b, const Matrix& c, Options options) {
  PROPANE_CHECK(a.dtype == b.dtype, "gemm of {} by {}", name_of(a.dtype), name_of(b.dtype));
  if (a.dtype == DType::kF32 || has_fast_bf16()) {
    plan_ = plan_in_library(a, b, c, options);
  } else {
    plan_ = std::make_shared<Widened>(a, b, c, options);
  }
}

}  // namespace propane::kernels
