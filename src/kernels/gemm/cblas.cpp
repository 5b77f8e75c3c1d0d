// GEMM through CBLAS: Accelerate on macOS, which drives the matrix units, or OpenBLAS elsewhere.
#if __has_include(<Accelerate/Accelerate.h>)
#include <Accelerate/Accelerate.h>
#else
#include <cblas.h>
#endif

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "kernels/gemm/backend.h"

namespace propane::kernels {
namespace {

int narrow(int64_t size) {
  if (!std::in_range<int>(size)) {
    throw Error("a matrix with a side of {} is too large for CBLAS; use a smaller batch", size);
  }
  return static_cast<int>(size);
}

// CBLAS refuses a stride shorter than a row, even of a matrix that has one row.
int leading(const Matrix& m) { return narrow(std::max({m.stride, m.cols, int64_t{1}})); }

class Sgemm final : public Gemm::Plan {
 public:
  Sgemm(const Matrix& a, const Matrix& b, const Matrix& c, Gemm::Options options)
      : options_(options),
        m_(narrow(c.rows)),
        n_(narrow(c.cols)),
        k_(narrow(options.transpose_a ? a.rows : a.cols)),
        a_stride_(leading(a)),
        b_stride_(leading(b)),
        c_stride_(leading(c)) {}

  void run(const void* a, const void* b, void* c) override {
    cblas_sgemm(CblasRowMajor, options_.transpose_a ? CblasTrans : CblasNoTrans,
                options_.transpose_b ? CblasTrans : CblasNoTrans, m_, n_, k_, 1,
                static_cast<const float*>(a), a_stride_, static_cast<const float*>(b), b_stride_,
                options_.accumulate ? 1 : 0, static_cast<float*>(c), c_stride_);
  }

 private:
  Gemm::Options options_;
  int m_, n_, k_;
  int a_stride_, b_stride_, c_stride_;
};

}  // namespace

bool has_fast_bf16() { return false; }

std::shared_ptr<Gemm::Plan> plan_in_library(const Matrix& a, const Matrix& b, const Matrix& c,
                                            Gemm::Options options) {
  return std::make_shared<Sgemm>(a, b, c, options);
}

}  // namespace propane::kernels
