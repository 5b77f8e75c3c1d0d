#include "kernels/embedding.h"

#include "kernels/convert.h"
#include "kernels/rows.h"

namespace propane::kernels {

void embed(const Matrix& table, const int32_t* ids, const Matrix& y) {
  for_each_row(y, [&](int64_t r) {
    if (ids[r] < 0) return fill_zero(y.row_range(r, 1));
    convert(table.row_range(ids[r], 1), y.row_range(r, 1));
  });
}

void embed_grad(const int32_t* ids, const Matrix& dy, const Matrix& d_table) {
  // Threads share the columns, not the rows: an id may come twice.
  parallel_for(dy.cols, 64, [&](int64_t begin, int64_t end) {
    const Matrix from = dy.col_range(begin, end - begin);
    const Matrix to = d_table.col_range(begin, end - begin);
    for (int64_t r = 0; r < dy.rows; ++r) {
      if (ids[r] >= 0) convert(from.row_range(r, 1), to.row_range(ids[r], 1), 1, Write::kAdd);
    }
  });
}

}  // namespace propane::kernels
