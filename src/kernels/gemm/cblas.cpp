// GEMM through CBLAS: Accelerate on macOS, which drives the matrix units, or OpenBLAS elsewhere.
#if __has_include(<Accelerate/Accelerate.h>)
#include <Accelerate/Accelerate.h>
#else
#include <cblas.h>
#endif

#include <algorithm>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/shape.h"
#include "kernels/convert.h"
#include "kernels/gemm/backend.h"
#include "kernels/scratch.h"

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

Matrix wide(const Matrix& m, float* data = nullptr) {
  return {data, DType::kF32, m.rows, m.cols, m.cols};
}

Matrix pointed(Matrix m, const void* data) {
  m.data = const_cast<void*>(data);
  return m;
}

// This runs bf16 on a CPU without it: a product of two bf16 numbers is exact in fp32.
class Widened final : public Gemm::Plan {
 public:
  Widened(const Matrix& a, const Matrix& b, const Matrix& c, Gemm::Options options)
      : a_(a), b_(b), c_(c), write_(options.accumulate ? Write::kAdd : Write::kAssign) {
    options.accumulate = false;
    inner_ = std::make_shared<Sgemm>(wide(a), wide(b), wide(c), options);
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

// Multiplies an fp32 a by a narrow b. b is widened some rows at a time, which are still in the
// cache when the library reads them.
class Streamed final : public Gemm::Plan {
 public:
  Streamed(const Matrix& a, const Matrix& b, const Matrix& c, Gemm::Options options)
      : a_(a),
        b_(b),
        c_(c),
        options_(options),
        step_(round_up(ceil_div(b.rows, ceil_div(b.rows * b.cols, kElementsAtOnce)), 64)) {
    for (int64_t row = 0; row < b.rows; row += step_) {
      const Piece p = piece(row, nullptr);
      // Pieces of the contraction add up; pieces of c's columns do not.
      options.accumulate = options_.accumulate || (row > 0 && !options.transpose_b);
      const bool as_before = row > step_ && p.b.rows == step_;
      plans_.push_back(as_before ? plans_.back() : std::make_shared<Sgemm>(p.a, p.b, p.c, options));
    }
  }

  void run(const void* a, const void* b, void* c) override {
    thread_local Scratch scratch;
    a_ = pointed(a_, a);
    b_ = pointed(b_, b);
    c_ = pointed(c_, c);
    for (int64_t row = 0; row < b_.rows; row += step_) {
      const Piece p = piece(row, scratch.get(step_ * (b_.cols + kPadding)));
      convert(b_.row_range(row, p.b.rows), p.b);
      plans_[row / step_]->run(p.a.data, p.b.data, p.c.data);
    }
  }

 private:
  static constexpr int64_t kElementsAtOnce = 1 << 20;
  static constexpr int64_t kPadding = 16;  // Keeps the rows from being a power of two apart.
  struct Piece {
    Matrix a, b, c;
  };

  [[nodiscard]] Piece piece(int64_t row, float* widened) const {
    const int64_t rows = std::min(step_, b_.rows - row);
    const Matrix b{widened, DType::kF32, rows, b_.cols, b_.cols + kPadding};
    if (options_.transpose_b) return {a_, b, c_.col_range(row, rows)};
    return {options_.transpose_a ? a_.row_range(row, rows) : a_.col_range(row, rows), b, c_};
  }

  Matrix a_, b_, c_;
  Gemm::Options options_;
  int64_t step_;
  std::vector<std::shared_ptr<Gemm::Plan>> plans_;
};

}  // namespace

std::shared_ptr<Gemm::Plan> plan_in_backend(const Matrix& a, const Matrix& b, const Matrix& c,
                                            Gemm::Options options) {
  if (a.dtype != b.dtype) return std::make_shared<Streamed>(a, b, c, options);
  if (a.dtype != DType::kF32) return std::make_shared<Widened>(a, b, c, options);
  return std::make_shared<Sgemm>(a, b, c, options);
}

}  // namespace propane::kernels
