// GEMM through CBLAS: Accelerate on macOS, which drives the matrix units, or OpenBLAS elsewhere.
#if __has_include(<Accelerate/Accelerate.h>)
#include <Accelerate/Accelerate.h>
#else
#include <cblas.h>
#endif

#include <algorithm>
#include <utility>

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

void sgemm(const Matrix& a, const Matrix& b, const Matrix& c, GemmOptions options) {
  cblas_sgemm(CblasRowMajor, options.transpose_a ? CblasTrans : CblasNoTrans,
              options.transpose_b ? CblasTrans : CblasNoTrans, narrow(c.rows), narrow(c.cols),
              narrow(options.transpose_a ? a.rows : a.cols), 1, static_cast<const float*>(a.data),
              leading(a), static_cast<const float*>(b.data), leading(b), options.accumulate ? 1 : 0,
              static_cast<float*>(c.data), leading(c));
}

Matrix wide(const Matrix& m, int64_t rows, Scratch& scratch) {
  const int64_t stride = m.cols + 16;  // This keeps the rows from being a power of two apart.
  return {scratch.get(rows * stride), DType::kF32, m.rows, m.cols, stride};
}

// b is widened some rows at a time, which are still in the cache when the library reads them.
void stream_b(const Matrix& a, const Matrix& b, const Matrix& c, GemmOptions options) {
  constexpr int64_t kElementsAtOnce = 1 << 20;
  const int64_t step = round_up(ceil_div(b.rows, ceil_div(b.rows * b.cols, kElementsAtOnce)), 64);
  thread_local Scratch scratch;
  for (int64_t row = 0; row < b.rows; row += step) {
    const int64_t rows = std::min(step, b.rows - row);
    const Matrix piece = wide(b.row_range(row, rows), step, scratch);
    convert(b.row_range(row, rows), piece);
    if (options.transpose_b) {
      sgemm(a, piece, c.col_range(row, rows), options);
    } else {
      sgemm(options.transpose_a ? a.row_range(row, rows) : a.col_range(row, rows), piece, c,
            options);
      options.accumulate = true;  // The pieces of a contraction add up.
    }
  }
}

}  // namespace

// A product of two bf16 numbers is exact in fp32.
void backend_gemm(const Matrix& a, const Matrix& b, const Matrix& c, GemmOptions options) {
  if (a.dtype == DType::kF32) {
    return b.dtype == DType::kF32 ? sgemm(a, b, c, options) : stream_b(a, b, c, options);
  }
  thread_local Scratch for_a, for_c;
  const Matrix wide_a = wide(a, a.rows, for_a);
  convert(a, wide_a);
  if (c.dtype == DType::kF32) return stream_b(wide_a, b, c, options);
  const Matrix wide_c = wide(c, c.rows, for_c);
  const Write write = std::exchange(options.accumulate, false) ? Write::kAdd : Write::kAssign;
  stream_b(wide_a, b, wide_c, options);
  convert(wide_c, c, 1, write);
}

}  // namespace propane::kernels
