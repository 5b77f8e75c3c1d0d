#include "kernels/gemm.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "base/shape.h"
#include "kernels/blocked_gemm.h"
#include "kernels/gemm/backend.h"

namespace propane::kernels {
namespace {

// A narrow result is summed in an fp32 copy first. In slices of columns, that copy stays small.
class Sliced final : public Gemm::Plan {
 public:
  static constexpr int64_t kMostElements = 1 << 21;

  Sliced(const Matrix& a, const Matrix& b, const Matrix& c, Gemm::Options options) {
    const int64_t step = round_up(ceil_div(c.cols, ceil_div(c.rows * c.cols, kMostElements)), 64);
    for (int64_t col = 0; col < c.cols; col += step) {
      Matrix right = b, result = c;
      (options.transpose_b ? right.rows : right.cols) = result.cols = std::min(step, c.cols - col);
      slices_.push_back({plan_in_backend(a, right, result, options),
                         col * (options.transpose_b ? b.stride : 1), col});
    }
  }

  void run(const void* a, const void* b, void* c) override {
    for (const Slice& slice : slices_) {
      slice.plan->run(a, static_cast<const uint16_t*>(b) + slice.b_offset,
                      static_cast<uint16_t*>(c) + slice.c_offset);
    }
  }

 private:
  struct Slice {
    std::shared_ptr<Gemm::Plan> plan;
    int64_t b_offset, c_offset;
  };
  std::vector<Slice> slices_;
};

// Rounding an operand costs about as much as using each of its elements a few dozen times.
bool int16_pays(const Matrix& a, const Matrix& c, const Gemm::Options& options) {
  constexpr int64_t kLeast = 64;
  // The rows of a plain `a` are left out, so that a token's result is the same in any batch.
  return a.cols >= kLeast && c.cols >= kLeast && (!options.transpose_a || a.rows >= kLeast);
}

}  // namespace

Precision default_precision() { return has_fast_int16() ? Precision::kInt16 : Precision::kF32; }

Gemm::Gemm(const Matrix& a, const Matrix& b, const Matrix& c, Options options) {
  PROPANE_CHECK(a.dtype == DType::kF32 ? c.dtype == a.dtype : b.dtype == a.dtype,
                "gemm of {} by {} into {}", name_of(a.dtype), name_of(b.dtype), name_of(c.dtype));
  options.int16 = options.int16 && int16_pays(a, c, options);
  if (options.int16) {
    plan_ = plan_blocked(a, b, c, options);
    return;
  }
  const bool sliced = c.dtype != DType::kF32 && c.rows * c.cols > Sliced::kMostElements;
  plan_ = sliced ? std::make_shared<Sliced>(a, b, c, options) : plan_in_backend(a, b, c, options);
}

}  // namespace propane::kernels
