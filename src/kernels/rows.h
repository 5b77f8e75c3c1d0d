// How the kernels share a matrix among threads.
#pragma once

#include <algorithm>

#include "base/parallel.h"
#include "base/shape.h"
#include "kernels/matrix.h"
#include "kernels/scratch.h"

namespace propane::kernels {

// So many rows are worth waking a thread for.
inline int64_t rows_per_task(const Matrix& m) { return ceil_div(8192, m.cols > 0 ? m.cols : 1); }

// Calls body(begin, end) on ranges of so many rows.
template <class Body>
void for_rows(const Matrix& m, const Body& body) {
  parallel_for(m.rows, rows_per_task(m), body);
}

// Calls body(row) for each row.
template <class Body>
void for_each_row(const Matrix& m, const Body& body) {
  for_rows(m, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) body(row);
  });
}

// Calls body(row, sum) for each row, to add its terms to `size` floats, and returns those sums, a
// row each. Their number is fixed, so that their total does not depend on the number of threads.
template <class Body>
Matrix partial_sums(int64_t rows, int64_t size, const Body& body) {
  constexpr int64_t kParts = 16;
  thread_local Scratch scratch;
  const int64_t grain = ceil_div(rows, kParts), stride = round_up(size, 16);
  const Matrix parts{scratch.get(kParts * stride), DType::kF32, ceil_div(rows, grain), size,
                     stride};
  parallel_for(rows, grain, [&](int64_t begin, int64_t end) {
    auto* sum = static_cast<float*>(parts.at(begin / grain));
    std::fill_n(sum, size, 0.0F);
    for (int64_t row = begin; row < end; ++row) body(row, sum);
  });
  return parts;
}

}  // namespace propane::kernels
