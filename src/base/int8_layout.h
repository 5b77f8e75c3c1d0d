// How the host lays out a matrix of int8 weights, for the compiler to size and kernels/int8 to use.
#pragma once

#include <cstdint>

#include "base/shape.h"

namespace propane::int8_layout {

// Rows lie in panels. A panel starts with the fp32 scale of each of its rows, and then, for each
// block of columns, a byte a row that multiplies that scale. Then come four columns of each row in
// turn, then the next four, so that one load feeds the dot products of many rows. Both axes are
// padded with zeros.
inline constexpr int64_t kPanelRows = 16;
inline constexpr int64_t kBlockCols = 32;

constexpr int64_t header_bytes(int64_t cols) {
  return round_up(kPanelRows * (int64_t{sizeof(float)} + ceil_div(cols, kBlockCols)), 64);
}
constexpr int64_t panel_bytes(int64_t cols) {
  return header_bytes(cols) + kPanelRows * round_up(cols, kBlockCols);
}
constexpr int64_t size_bytes(int64_t rows, int64_t cols) {
  return ceil_div(rows, kPanelRows) * panel_bytes(cols);
}

}  // namespace propane::int8_layout
