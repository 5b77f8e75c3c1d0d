#include "kernels/gemm.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "base/shape.h"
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

}  // namespace

Gemm::Gemm(const Matrix& a, const Matrix& b, const Matrix& c, Options options) {
  PROPANE_CHECK(a.dtype == DType::kF32 ? c.dtype == a.dtype : b.dtype == a.dtype,
                "gemm of {} by {} into {}", name_of(a.dtype), name_of(b.dtype), name_of(c.dtype));
  const bool sliced = c.dtype != DType::kF32 && c.rows * c.cols > Sliced::kMostElements;
  plan_ = sliced ? std::make_shared<Sliced>(a, b, c, options) : plan_in_backend(a, b, c, options);
}

}  // namespace propane::kernels
