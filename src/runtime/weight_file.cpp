#include "runtime/weight_file.h"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/parallel.h"
#include "compiler/ane/scaling.h"
#include "kernels/convert.h"
#include "mil/weight_file.h"
#include "quant/rounding.h"

namespace propane::runtime {
namespace {

using compiler::BakedBlob;
using compiler::BakedMatrix;
using kernels::Matrix;
using Kind = BakedBlob::Kind;

// The blobs of one matrix.
class Baker {
 public:
  Baker(const compiler::ProgramFiles& files, int matrix, std::span<std::byte> file)
      : w_(files.matrices[matrix]),
        file_(file),
        input_scales_(quant::input_scales(w_.format.ranges)) {
    std::ranges::copy_if(files.blobs, std::back_inserter(blobs_),
                         [&](const BakedBlob& blob) { return blob.matrix == matrix; });
  }

  void run(const WeightStore& weights) {
    if (blobs_.empty()) return;
    weights.scan(true, w_.offset, w_.rows, w_.cols, [&](int64_t first, std::span<float> values) {
      const Matrix rows = Matrix::of(values, std::ssize(values) / w_.cols);
      if (w_.format.mode != Quantize::kNone) round(values);
      for (const BakedBlob& blob : blobs_) write(blob, first, rows);
    });
    for (const BakedBlob& blob : blobs_) {
      if (blob.kind == Kind::kInputScales)
        std::ranges::transform(input_scales_, data<uint16_t>(blob), to_f16);
    }
  }

 private:
  template <class T>
  [[nodiscard]] T* data(const BakedBlob& blob) const {
    return reinterpret_cast<T*>(&file_[blob.record_offset + mil::kBlobAlignmentBytes]);
  }

  void round(std::span<float> values) {
    const int64_t rows = std::ssize(values) / w_.cols;
    scales_.resize(rows);
    output_scales_.resize(rows);
    parallel_for(rows, 1, [&](int64_t r, int64_t /*end*/) {
      const std::span<float> row = values.subspan(r * w_.cols, w_.cols);
      scales_[r] = quant::round_row(row, input_scales_, w_.format.feedback) * w_.prescale;
      if (w_.format.mode != Quantize::kW8A8) return;
      // No input is above 1. A power of two lifts the row's worst sum to just under the safe one.
      float worst = 0;
      for (const float q : row) worst += std::abs(q);
      const float share = std::max(worst * scales_[r] / compiler::kSafeForwardSum, 0x1p-14F);
      output_scales_[r] = std::exp2(std::ceil(std::log2(share)));
      scales_[r] /= output_scales_[r];
    });
  }

  // The part of `blob` that comes from these rows of the matrix, which begin at `first`.
  void write(const BakedBlob& blob, int64_t first, const Matrix& rows) const {
    const BakedBlob::Window& window = blob.window;
    const int64_t begin = std::max(first, window.row);
    const int64_t count = std::min(first + rows.rows, window.row + window.rows) - begin;
    if (count <= 0) return;
    const int64_t at = begin - window.row;
    const Matrix from = rows.row_range(begin - first, count).col_range(window.col, window.cols);
    auto* halves = data<uint16_t>(blob);
    if (blob.kind == Kind::kHalves && w_.transposed) {
      kernels::transpose(from, {halves + at, DType::kF16, window.cols, count, window.rows},
                         w_.prescale);
    } else if (blob.kind == Kind::kHalves) {
      kernels::convert(from,
                       {halves + at * window.cols, DType::kF16, count, window.cols, window.cols},
                       w_.prescale);
    } else if (blob.kind == Kind::kIntegers) {
      for (int64_t r = 0; r < count; ++r) {
        std::ranges::transform(std::span(static_cast<const float*>(from.at(r)), window.cols),
                               data<int8_t>(blob) + (at + r) * window.cols,
                               [](float q) { return static_cast<int8_t>(q); });
      }
    } else if (blob.kind == Kind::kScales || blob.kind == Kind::kOutputScales) {
      const std::span<const float> each = blob.kind == Kind::kScales ? scales_ : output_scales_;
      std::ranges::transform(each.subspan(begin - first, count), halves + at, to_f16);
    }
  }

  const BakedMatrix& w_;
  std::span<std::byte> file_;
  std::vector<BakedBlob> blobs_;
  std::vector<float> input_scales_;
  std::vector<float> scales_, output_scales_;  // They belong to the rows at hand.
};

}  // namespace

std::vector<std::byte> make_weight_file(const compiler::ProgramFiles& files,
                                        const WeightStore& weights) {
  mil::WeightWriter writer(files.weights, files.weight_file_bytes());
  for (const BakedBlob& blob : files.blobs) {
    const uint64_t offset = writer.add_zeros(blob.dtype(), blob.size_bytes());
    PROPANE_CHECK(offset == blob.record_offset, "a blob is at {}, not {}", offset,
                  blob.record_offset);
  }
  std::vector<std::byte> file = std::move(writer).take();
  for (int i = 0; i < std::ssize(files.matrices); ++i) Baker(files, i, file).run(weights);
  return file;
}

std::filesystem::path write_program(const compiler::ProgramFiles& files, const WeightStore& weights,
                                    const std::filesystem::path& folder) {
  const std::vector<std::byte> file = make_weight_file(files, weights);
  make_folder(file.empty() ? folder : folder / "weights");
  if (!file.empty()) write_file(folder / "weights/weight.bin", file);
  write_file(folder / "model.mil", files.text);
  return folder / "model.mil";
}

}  // namespace propane::runtime
