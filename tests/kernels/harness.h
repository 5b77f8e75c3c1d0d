// Test matrices that catch a read or write out of bounds, and a fixture for every SIMD target.
#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cmath>
#include <functional>
#include <vector>

#include "base/rng.h"
#include "kernels/matrix.h"

namespace propane::kernels {

// Around the vector widths, where tails go wrong.
inline constexpr int64_t kWidths[] = {1, 3, 8, 15, 16, 17, 33, 130};
inline constexpr DType kFloatTypes[] = {DType::kF32, DType::kBF16, DType::kF16};

// Half a unit in the last place, with room for fp32's own rounding along the way.
inline double precision_of(DType dtype) {
  return 1e-5 + (dtype == DType::kBF16 ? 0x1p-8 : dtype == DType::kF16 ? 0x1p-11 : 0);
}

// Misaligned, with NaNs around every row.
class Guarded {
 public:
  Guarded(int64_t rows, int64_t cols, DType dtype = DType::kF32)
      : bytes_(size_of(dtype) * (rows * (cols + 3) + 1), 0xFF),
        matrix_{bytes_.data() + size_of(dtype), dtype, rows, cols, cols + 3} {}
  Guarded(Rng& rng, int64_t rows, int64_t cols, DType dtype = DType::kF32, float spread = 1)
      : Guarded(rows, cols, dtype) {
    for (int64_t i = 0; i < rows * cols; ++i) set(i / cols, i % cols, spread * rng.normal());
  }
  Guarded(const Guarded&) = delete;
  ~Guarded() {
    for (int64_t r = 0; r < matrix_.rows; ++r) {
      EXPECT_TRUE(std::isnan((*this)(r, -1)) && std::isnan((*this)(r, matrix_.cols)));
    }
  }

  operator const Matrix&() const { return matrix_; }
  const Matrix* operator->() const { return &matrix_; }

  double operator()(int64_t r, int64_t c) const {
    const void* at = static_cast<const char*>(matrix_.at(r, c + 1)) - size_of(matrix_.dtype);
    if (matrix_.dtype == DType::kF32) return *static_cast<const float*>(at);
    return (matrix_.dtype == DType::kF16 ? from_f16 : from_bf16)(*static_cast<const uint16_t*>(at));
  }

  void set(int64_t r, int64_t c, float value) {
    if (matrix_.dtype == DType::kF32) {
      *static_cast<float*>(matrix_.at(r, c)) = value;
    } else {
      *static_cast<uint16_t*>(matrix_.at(r, c)) =
          (matrix_.dtype == DType::kF16 ? to_f16 : to_bf16)(value);
    }
  }

  // `size` is that of the terms that were summed, which bounds the error where they cancel.
  [[nodiscard]] testing::AssertionResult is(const std::function<double(int64_t, int64_t)>& want,
                                            double size = 1) const {
    for (int64_t r = 0; r < matrix_.rows; ++r) {
      for (int64_t c = 0; c < matrix_.cols; ++c) {
        const double expected = want(r, c), got = (*this)(r, c);
        const double slack = precision_of(matrix_.dtype) * std::abs(expected) + 2e-6 * size;
        if (std::abs(got - expected) <= slack) continue;
        return testing::AssertionFailure()
               << name_of(matrix_.dtype) << " [" << matrix_.rows << ", " << matrix_.cols << "] at ("
               << r << ", " << c << ") is " << got << ", not " << expected;
      }
    }
    return testing::AssertionSuccess();
  }

 private:
  std::vector<unsigned char> bytes_;
  Matrix matrix_;
};

// Gives the positions of rows of `seq` tokens that lie end to end.
inline std::vector<int32_t> positions_of(int64_t tokens, int64_t seq, int64_t first = 0) {
  std::vector<int32_t> positions(tokens);
  for (int64_t i = 0; i < tokens; ++i) positions[i] = static_cast<int32_t>(first + i % seq);
  return positions;
}

inline double sum(int64_t count, const std::function<double(int64_t)>& term) {
  double total = 0;
  for (int64_t i = 0; i < count; ++i) total += term(i);
  return total;
}

class OnEachTarget : public testing::TestWithParam<int64_t> {
 public:
  static auto all() { return testing::ValuesIn(hwy::SupportedAndGeneratedTargets()); }
  // Highway 1.0 leaves VNNI's target out of a file that does not ask for it, as the tests do not.
  static auto all_and_vnni() {
    std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
    if ((hwy::SupportedTargets() & ~HWY_TARGETS & HWY_AVX3_DL) != 0) targets.push_back(HWY_AVX3_DL);
    return testing::ValuesIn(targets);
  }

 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  Rng rng{7};
};

}  // namespace propane::kernels
