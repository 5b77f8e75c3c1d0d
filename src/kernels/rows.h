// How the kernels share a matrix among threads.
#pragma once

#include "base/parallel.h"
#include "base/shape.h"
#include "kernels/matrix.h"

namespace propane::kernels {

// Calls body(begin, end) on ranges of rows, each long enough to be worth waking a thread for.
template <class Body>
void for_rows(const Matrix& m, const Body& body) {
  constexpr int64_t kElementsPerTask = 8192;
  parallel_for(m.rows, ceil_div(kElementsPerTask, m.cols > 0 ? m.cols : 1), body);
}

// Calls body(row) for each row.
template <class Body>
void for_each_row(const Matrix& m, const Body& body) {
  for_rows(m, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) body(row);
  });
}

}  // namespace propane::kernels
