#include "kernels/orthogonalize.h"

#include <algorithm>
#include <cmath>

#include "kernels/convert.h"
#include "kernels/gemm.h"
#include "kernels/optimizer.h"
#include "kernels/scratch.h"

namespace propane::kernels {

// Each iteration takes x to (a + b g + c g^2) x, where g = x x'. For a tall x, it is the mirror
// image.
void orthogonalize(std::span<float> values, int64_t rows) {
  constexpr float kA = 3.4445F, kB = -4.7750F, kC = 2.0315F;  // Jordan et al., 2024.
  constexpr int kIterations = 5;
  constexpr double kLeastNorm = 1e-7;

  const Matrix result = Matrix::of(values, rows);
  const bool is_tall = rows > result.cols;
  const int64_t side = std::min(rows, result.cols);
  thread_local Scratch scratch;
  const size_t square = side * side, count = 2 * square + values.size();
  const std::span<float> memory(scratch.get(count), count);
  const Matrix gram = Matrix::of(memory.first(square), side);
  const Matrix factor = Matrix::of(memory.subspan(square, square), side);
  static_assert(kIterations % 2 == 1,
                "x and next swap, and the last iteration must write the result");
  Matrix x = Matrix::of(memory.last(values.size()), rows), next = result;

  convert(result, x,
          static_cast<float>(1 / std::max(std::sqrt(sum_of_squares(values)), kLeastNorm)));
  for (int i = 0; i < kIterations; ++i, std::swap(x, next)) {
    gemm(x, x, gram, {.transpose_a = is_tall, .transpose_b = !is_tall});
    gemm(gram, gram, factor);
    convert(factor, factor, kC);
    convert(gram, factor, kB, Write::kAdd);
    for (int64_t d = 0; d < side; ++d) *static_cast<float*>(factor.at(d, d)) += kA;
    is_tall ? gemm(x, factor, next) : gemm(factor, x, next);
  }
}

}  // namespace propane::kernels
