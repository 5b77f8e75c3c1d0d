// Highway 1.0 makes code for VNNI only on request.
#ifndef HWY_WANT_AVX3_DL
#define HWY_WANT_AVX3_DL
#endif

#include "kernels/int8.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/int8_layout.h"
#include "kernels/convert.h"
#include "kernels/rows.h"
#include "kernels/scratch.h"
#include "kernels/stream.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/int8.cpp"
#include <hwy/foreach_target.h>
// This must follow foreach_target.h.
#include "kernels/int8_dot-inl.h"
#include "kernels/simd-inl.h"

#ifndef PROPANE_KERNELS_INT8_SHARED_
#define PROPANE_KERNELS_INT8_SHARED_
namespace propane::kernels {
namespace {

using int8_layout::kBlockCols;
using int8_layout::kPanelRows;

constexpr int64_t kQuadBytes = 4 * kPanelRows;  // Four columns of a panel.

// Holds a block of activations.
struct Block {
  int8_t values[kBlockCols];
  float scale;
  int32_t start;  // Each sum starts at this: see kWeightBias.
};

struct Panel {
  Panel(const Int8Matrix& m, int64_t index) {
    std::byte* start = m.data + index * int8_layout::panel_bytes(m.cols);
    scales = reinterpret_cast<float*>(start);
    shares = reinterpret_cast<uint8_t*>(scales + kPanelRows);
    values = reinterpret_cast<int8_t*>(start + int8_layout::header_bytes(m.cols));
  }
  [[nodiscard]] uint8_t* share_at(int64_t row, int64_t col) const {
    return shares + col / kBlockCols * kPanelRows + row;
  }
  [[nodiscard]] float scale_at(int64_t row, int64_t col) const {
    return scales[row] * static_cast<float>(*share_at(row, col));
  }
  [[nodiscard]] int8_t* at(int64_t row, int64_t col) const {
    return values + col / 4 * kQuadBytes + 4 * row + col % 4;
  }

  float* scales;
  uint8_t* shares;
  int8_t* values;
};

}  // namespace
}  // namespace propane::kernels
#endif

HWY_BEFORE_NAMESPACE();
namespace propane::kernels::HWY_NAMESPACE {

// Rounds up to kBlockCols values from `col` on, times `factor`. Returns the sum of what it wrote.
HWY_INLINE int32_t round_block(Row row, int64_t col, int64_t count, float factor, int8_t* to) {
  const hn::Rebind<int8_t, Floats> bytes;
  std::memset(to, 0, kBlockCols);
  Ints sum = hn::Zero(kInts);
  each_vector(count, [&](int64_t i, int64_t n) HWY_ATTR {
    const Ints rounded = hn::NearestInt(hn::Mul(row.load(col + i, n), splat(factor)));
    hn::StoreU(hn::DemoteTo(bytes, rounded), bytes, to + i);
    sum = hn::Add(sum, rounded);
  });
  return static_cast<int32_t>(sum_of(hn::ConvertTo(kD, sum)));
}

// Returns NaN if a value is not finite, so that the product shows it.
HWY_INLINE float scale_for(Row row, int64_t col, int64_t count) {
  V peak = splat(0), poison = peak;
  each_vector(count, [&](int64_t i, int64_t n) HWY_ATTR {
    const V v = row.load(col + i, n);
    peak = hn::Max(peak, hn::Abs(v));
    poison = hn::MulAdd(v, splat(0), poison);
  });
  return max_of(peak) / 127 + sum_of(poison);
}

HWY_INLINE float inverse_of(float scale) { return scale >= FLT_MIN ? 1 / scale : 0; }

void quantize_weights(const Matrix& from, int64_t r, const Panel& panel, int64_t place) {
  const Row row(from, r);
  const float largest_scale = scale_for(row, 0, from.cols);
  panel.scales[place] = largest_scale / 255;
  for (int64_t col = 0; col < from.cols; col += kBlockCols) {
    const int64_t count = std::min(kBlockCols, from.cols - col);
    // fmin also takes the NaN of a row of zeros.
    const float share = std::fmin(scale_for(row, col, count) / largest_scale, 1.0F);
    *panel.share_at(place, col) = static_cast<uint8_t>(std::ceil(255 * share));
    int8_t block[kBlockCols];
    round_block(row, col, count, inverse_of(panel.scale_at(place, col)), block);
    for (int64_t i = 0; i < kBlockCols; i += 4) std::memcpy(panel.at(place, col + i), block + i, 4);
  }
}

void quantize_activations(const Matrix& x, int64_t r, Block* block) {
  const Row row(x, r);
  for (int64_t col = 0; col < x.cols; col += kBlockCols, ++block) {
    const int64_t count = std::min(kBlockCols, x.cols - col);
    block->scale = scale_for(row, col, count);
    // The sum is wide, since a NaN rounds to any integer. Its scale then rightly spoils the result.
    const int64_t sum = round_block(row, col, count, inverse_of(block->scale), block->values);
    block->start = static_cast<int32_t>(-kWeightBias * sum);
  }
}

// Computes `kTokens` rows of y from `token` on, in the kLanes columns from each of `firsts` on.
template <int kTokens, int kVectors>
HWY_INLINE void multiply_tile(const Block* x, const Int8Matrix& w, const Matrix& y, int64_t token,
                              const int64_t (&firsts)[kVectors]) {
  const int64_t blocks = ceil_div(w.cols, kBlockCols);
  const int8_t* columns[kVectors];
  const uint8_t* shares[kVectors];
  V totals[kTokens][kVectors];
  PROPANE_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    const Panel panel(w, firsts[v] / kPanelRows);
    columns[v] = panel.at(firsts[v] % kPanelRows, 0);
    shares[v] = panel.share_at(firsts[v] % kPanelRows, 0);
    PROPANE_UNROLL
    for (int t = 0; t < kTokens; ++t) totals[t][v] = splat(0);
  }
  for (int64_t b = 0; b < blocks; ++b) {
    const Block* block = x + token * blocks + b;
    Ints sums[kTokens][kVectors];
    PROPANE_UNROLL
    for (int t = 0; t < kTokens; ++t) {
      PROPANE_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        sums[t][v] = hn::Set(kInts, kWeightBias == 0 ? 0 : block[t * blocks].start);
      }
    }
    for (int64_t col = 0; col < kBlockCols; col += 4) {
      PROPANE_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const int8_t* quads = columns[v] + (b * kBlockCols + col) * kPanelRows;
        if (v * kLanes % kPanelRows == 0) prefetch_after(quads);
        const WeightQuads weights(quads);
        PROPANE_UNROLL
        for (int t = 0; t < kTokens; ++t) {
          sums[t][v] = weights.add_dots(block[t * blocks].values + col, sums[t][v]);
        }
      }
    }
    PROPANE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const auto bytes = hn::LoadU(hn::Rebind<uint8_t, Floats>(), shares[v] + b * kPanelRows);
      const V share = hn::ConvertTo(kD, hn::PromoteTo(kInts, bytes));
      PROPANE_UNROLL
      for (int t = 0; t < kTokens; ++t) {
        const V scale = hn::Mul(share, splat(block[t * blocks].scale));
        totals[t][v] = hn::MulAdd(hn::ConvertTo(kD, sums[t][v]), scale, totals[t][v]);
      }
    }
  }
  for (int v = 0; v < kVectors; ++v) {
    const int64_t first = firsts[v];
    if (first >= y.cols) continue;
    const V scales = hn::LoadU(kD, Panel(w, first / kPanelRows).scales + first % kPanelRows);
    for (int t = 0; t < kTokens; ++t) {
      Row(y, token + t)
          .store(hn::Mul(totals[t][v], scales), first, std::min(kLanes, y.cols - first));
    }
  }
}

// Computes the columns of y that the panels [begin, end) give.
void multiply_panels(const Block* x, const Int8Matrix& w, const Matrix& y, int64_t begin,
                     int64_t end) {
  // Many tokens share each load, with as many sums as the registers hold.
  constexpr int kTokens = kLanes == 16 ? 6 : 4;
  const int64_t tiled = y.rows / kTokens * kTokens, last = end * kPanelRows - kLanes;
  for (int64_t first = begin * kPanelRows; tiled > 0 && first <= last; first += 2 * kLanes) {
    for (int64_t token = 0; token < tiled; token += kTokens) {
      multiply_tile<kTokens, 2>(x, w, y, token, {first, std::min(first + kLanes, last)});
    }
  }
  // A token alone reads several panels side by side.
  constexpr int64_t kPerPanel = kPanelRows / kLanes, kVectors = std::max<int64_t>(8, kPerPanel);
  const Streams streams(begin, end, kVectors / kPerPanel);
  for (int64_t step = 0; step < streams.steps; ++step) {
    int64_t firsts[kVectors];
    for (int64_t v = 0; v < kVectors; ++v) {
      firsts[v] = streams.at(v / kPerPanel, step) * kPanelRows + v % kPerPanel * kLanes;
    }
    for (int64_t token = tiled; token < y.rows; ++token) {
      multiply_tile<1, kVectors>(x, w, y, token, firsts);
    }
  }
}

}  // namespace propane::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace propane::kernels {

HWY_EXPORT(quantize_weights);
HWY_EXPORT(quantize_activations);
HWY_EXPORT(multiply_panels);

void quantize_rows(const Matrix& from, const Int8Matrix& to, int64_t first_row) {
  parallel_for(from.rows, 8 * kPanelRows, [&](int64_t begin, int64_t end) {
    for (int64_t r = begin; r < end; ++r) {
      const int64_t row = first_row + r;
      HWY_DYNAMIC_DISPATCH(quantize_weights)(from, r, Panel(to, row / kPanelRows),
                                             row % kPanelRows);
    }
  });
}

void multiply_int8(const Matrix& x, const Int8Matrix& w, const Matrix& y) {
  constexpr int64_t kTokensAtOnce = 132;  // The blocks of these whole tiles stay in the cache.
  thread_local Scratch scratch;
  const int64_t blocks = ceil_div(w.cols, kBlockCols);
  auto* quantized = scratch.get<Block>(std::min(kTokensAtOnce, x.rows) * blocks);
  for (int64_t token = 0; token < x.rows; token += kTokensAtOnce) {
    const int64_t tokens = std::min(kTokensAtOnce, x.rows - token);
    for_each_row(x.row_range(token, tokens), [&](int64_t r) {
      HWY_DYNAMIC_DISPATCH(quantize_activations)(x, token + r, quantized + r * blocks);
    });
    for_long_ranges(ceil_div(w.rows, kPanelRows), int8_layout::panel_bytes(w.cols),
                    [&](int64_t begin, int64_t end) {
                      HWY_DYNAMIC_DISPATCH(multiply_panels)(quantized, w,
                                                            y.row_range(token, tokens), begin, end);
                    });
  }
}

void embed_int8(const Int8Matrix& table, const int32_t* ids, const Matrix& y) {
  for_each_row(y, [&](int64_t r) {
    const Panel panel(table, ids[r] / kPanelRows);
    const int64_t place = ids[r] % kPanelRows;
    for (int64_t col = 0; col < y.cols; col += kBlockCols) {
      float wide[kBlockCols];
      for (int64_t i = 0; i < kBlockCols; ++i) wide[i] = *panel.at(place, col + i);
      const int64_t count = std::min(kBlockCols, y.cols - col);
      convert(Matrix::of(std::span(wide).first(count)), y.row_range(r, 1).col_range(col, count),
              panel.scale_at(place, col));
    }
  });
}

}  // namespace propane::kernels
#endif
