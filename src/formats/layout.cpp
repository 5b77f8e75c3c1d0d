#include "formats/layout.h"

#include <algorithm>

namespace propane::formats {

void read_laid_out(const graph::Parameter& parameter, const Layout& layout,
                   const model::ReadRows& read, const std::function<void(std::span<float>)>& use) {
  const int64_t rows = parameter.shape.rows(), cols = parameter.shape.cols();
  std::vector<float> piece;
  if (layout.transposed) {
    // This holds the whole matrix, since each row that it writes needs every row that it reads.
    constexpr int64_t kColumnsTogether = 64;
    std::vector<float> matrix(rows * cols);
    read(parameter, 0, matrix);
    for (int64_t first = 0; first < cols; first += kColumnsTogether) {
      const int64_t count = std::min(kColumnsTogether, cols - first);
      piece.resize(count * rows);
      for (int64_t row = 0; row < rows; ++row) {
        for (int64_t i = 0; i < count; ++i) piece[i * rows + row] = matrix[row * cols + first + i];
      }
      use(piece);
    }
    return;
  }
  const int64_t head_dim = layout.interleaved_head_dim;
  if (head_dim == 0) return model::read_in_pieces(parameter, read, use);
  const int64_t width = parameter.role == graph::Role::kBias ? 1 : cols;
  const auto interleave = [&](std::span<float> heads) {
    piece.resize(heads.size());
    for (int64_t i = 0; i < std::ssize(heads) / width; ++i) {
      std::copy_n(&heads[i * width], width, &piece[interleaved_channel(i, head_dim) * width]);
    }
    use(piece);
  };
  model::read_in_pieces(parameter, read, interleave, head_dim);
}

}  // namespace propane::formats
