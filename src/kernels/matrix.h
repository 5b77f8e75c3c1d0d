// What every kernel reads and writes: rows of elements that someone else owns.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/dtype.h"

namespace propane::kernels {

struct Matrix {
  void* data = nullptr;
  DType dtype = DType::kF32;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t stride = 0;  // Rows lie this many elements apart.

  static Matrix of(std::span<float> values, int64_t row_count = 1) {
    const int64_t width = static_cast<int64_t>(values.size()) / row_count;
    return {values.data(), DType::kF32, row_count, width, width};
  }

  [[nodiscard]] void* at(int64_t row, int64_t col = 0) const {
    return static_cast<std::byte*>(data) + (row * stride + col) * size_of(dtype);
  }
  [[nodiscard]] Matrix row_range(int64_t first, int64_t count) const {
    return {at(first), dtype, count, cols, stride};
  }
  [[nodiscard]] Matrix col_range(int64_t first, int64_t count) const {
    return {at(0, first), dtype, rows, count, stride};
  }
};

}  // namespace propane::kernels
