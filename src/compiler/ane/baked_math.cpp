#include "compiler/ane/baked_math.h"

#include <algorithm>

#include "compiler/ane/scaling.h"
#include "compiler/placement.h"

namespace propane::compiler {
namespace {

using Kind = BakedBlob::Kind;

Tensor filters(MilBuilder& builder, int matrix, const BakedMatrix& w, BakedBlob::Window window) {
  const Shape shape{window.rows, window.cols, 1, 1};
  if (w.transposed) window = {window.col, window.cols, window.row, window.rows};
  return builder.baked(
      {w.format.mode == Quantize::kNone ? Kind::kHalves : Kind::kIntegers, matrix, window}, shape);
}

Tensor convolve(Tensor x, int matrix, const BakedMatrix& w) {
  const int64_t depth = x.shape()[1], outputs = w.transposed ? w.cols : w.rows;
  const int64_t depth_step = x.builder->cut(depth);
  const int64_t output_step = piece_size(outputs, kMostOutputs);
  std::vector<Tensor> tiles;
  for (int64_t row = 0; row < outputs; row += output_step) {
    std::optional<Tensor> sum;
    for (int64_t col = 0; col < depth; col += depth_step) {
      const BakedBlob::Window window{row, std::min(output_step, outputs - row), col,
                                     std::min(depth_step, depth - col)};
      Tensor part = slice(x, 1, col, window.cols);
      // The slice comes first, since the engine multiplies in int8 only straight from a
      // `dequantize`.
      if (w.format.mode == Quantize::kW8A8) part = through_int8(part, 1.0F / 127);
      const Tensor piece = conv(part, filters(*x.builder, matrix, w, window));
      sum = sum ? *sum + piece : piece;
    }
    tiles.push_back(*sum);
  }
  return concat(1, tiles);
}

}  // namespace

Tensor project_baked(Tensor x, const BakedMatrix& w) {
  return convolve(x, x.builder->declare(w), w);
}

Tensor project_in_int8(Tensor x, const BakedMatrix& w, float factor, Monitor& monitor) {
  MilBuilder& builder = *x.builder;
  const int matrix = builder.declare(w);
  const Tensor before =
      builder.baked({Kind::kInputScales, matrix, {0, 1, 0, w.cols}}, {1, w.cols, 1, 1});
  const Tensor after =
      builder.baked({Kind::kOutputScales, matrix, {0, w.rows, 0, 1}}, {1, w.rows, 1, 1});
  // Each token is brought to a peak of 1: with a fixed scale, text unlike the calibration's
  // saturates. Each row's worst sum is then known beforehand, so no other token scale is needed.
  x = x * before;
  const Tensor peak = binary("maximum", peak_of(x), 0x1p-10F);
  monitor.require(monitor.read(peak), kFinite);
  return convolve(x / peak, matrix, w) * after * (peak * factor);
}

Tensor baked_channels(MilBuilder& builder, const BakedMatrix& w) {
  return builder.baked({Kind::kHalves, builder.declare(w), {0, w.rows, 0, w.cols}},
                       {1, w.rows, 1, w.cols});
}

}  // namespace propane::compiler
