#include "formats/stored_weights.h"

#include <algorithm>

#include "base/error.h"
#include "base/parallel.h"
#include "base/release_pages.h"
#include "formats/elements.h"
#include "model/weights.h"

namespace propane::formats {
namespace {

constexpr int64_t kBytesBetweenReleases = 16 << 20;
constexpr int64_t kElementsPerTask = 1 << 15;

void read_row(const StoredTensor& tensor, const Shape& shape, int64_t row,
              std::span<float> values) {
  const int64_t stored_row = tensor.rows ? (*tensor.rows)[row] : row;
  const int64_t stride = tensor.transposed ? shape.rows() : 1;
  const auto address = [&](int64_t col) {
    const int64_t index = stored_row * (tensor.transposed ? 1 : shape.cols()) + col * stride;
    return tensor.data.data() + index * size_of(tensor.dtype);
  };
  if (tensor.cols) {
    for (size_t col = 0; col < values.size(); ++col) {
      widen(address((*tensor.cols)[col]), tensor.dtype, values.subspan(col, 1));
    }
  } else {
    widen(address(0), tensor.dtype, values, stride);
  }
  if (tensor.factor != 1) {
    for (float& value : values) value *= tensor.factor;
  }
  if (tensor.offset == 0) return;
  for (float& value : values) value += tensor.offset;
}

}  // namespace

WeightFile::WeightFile(const std::filesystem::path& path) : name_(path.string()), file_(path) {}

void WeightFile::release(Bytes part) const { release_pages(file_, part); }

void WeightFile::scan(Bytes part, const std::function<void(Bytes)>& use) const {
  while (!part.empty()) {
    const Bytes piece = part.first(std::min<size_t>(part.size(), kBytesBetweenReleases));
    use(piece);
    release(piece);
    part = part.subspan(piece.size());
  }
}

DType StoredWeights::dtype() const {
  const DType first = tensors.begin()->second.dtype;
  const bool uniform = std::all_of(tensors.begin(), tensors.end(), [&](const auto& entry) {
    return entry.second.dtype == first && entry.second.factor == 1;
  });
  return uniform ? first : DType::kF32;
}

void StoredWeights::read(const graph::Parameter& parameter, int64_t first_row,
                         std::span<float> values) const {
  const StoredTensor& tensor = tensors.at(parameter.name);
  const WeightFile& file = files[tensor.file];
  const int64_t cols = parameter.shape.cols();
  const auto row_bytes = static_cast<int64_t>(cols * size_of(tensor.dtype));
  const int64_t end_row = first_row + std::ssize(values) / cols;
  PROPANE_CHECK(std::ssize(values) % cols == 0 && end_row <= parameter.shape.rows() &&
                    parameter.shape.rows() * row_bytes == std::ssize(tensor.data),
                "{} has no such rows", parameter.name);

  const int64_t step = ceil_div(kBytesBetweenReleases, row_bytes);
  for (int64_t row = first_row; row < end_row; row += step) {
    const int64_t count = std::min(step, end_row - row);
    const std::span<float> piece = values.subspan((row - first_row) * cols, count * cols);
    parallel_for(count, ceil_div(kElementsPerTask, cols), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        read_row(tensor, parameter.shape, row + i, piece.subspan(i * cols, cols));
      }
    });
    if (!tensor.transposed && !tensor.rows) {
      file.release(tensor.data.subspan(row * row_bytes, count * row_bytes));
    }
    if (!model::all_finite(piece)) {
      throw Error("{}: {} holds NaN or infinity; use an undamaged copy of the model", file.name(),
                  parameter.name);
    }
  }
  // Scattered rows need the same pages again and again, until the last.
  if (end_row == parameter.shape.rows()) file.release(tensor.data);
}

}  // namespace propane::formats
