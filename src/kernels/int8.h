// Weights in int8, with a scale for each row, multiplied by the CPU's dot-product instructions.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/matrix.h"

namespace propane::kernels {

// It borrows int8_layout::size_bytes(rows, cols) of memory, which starts out as zeros.
struct Int8Matrix {
  std::byte* data = nullptr;
  int64_t rows = 0;
  int64_t cols = 0;

  static Int8Matrix at(const Matrix& place) {
    return {static_cast<std::byte*>(place.data), place.rows, place.cols};
  }
};

// Rounds `from` into the rows of `to` from `first_row` on. Each run of 32 weights takes as many
// 255ths of its row's scale as its peak needs, which contains an outlier for 3% more bytes.
void quantize_rows(const Matrix& from, const Int8Matrix& to, int64_t first_row);

// y = x w'. Each run of 32 values of x is rounded to int8 with a scale of its own, so an outlier
// costs only its neighbours their precision. A row of y does not depend on the other rows of x.
void multiply_int8(const Matrix& x, const Int8Matrix& w, const Matrix& y);

// Row r of y is row ids[r] of the table.
void embed_int8(const Int8Matrix& table, const int32_t* ids, const Matrix& y);

}  // namespace propane::kernels
