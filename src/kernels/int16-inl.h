// Rounds the operands of a product to int16, of which VNNI multiplies twice as many as floats.
// Included once for each target.
//
// Each line (a row of a or a column of b, within one block of the contraction) is scaled to a
// length of kLineLength. So no element passes 16 bits and, by Cauchy and Schwarz, no sum passes 31.
// Sums are exact. A line that is not finite, or whose square is not, makes its results NaN.
#if defined(PROPANE_KERNELS_INT16_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef PROPANE_KERNELS_INT16_INL_H_
#undef PROPANE_KERNELS_INT16_INL_H_
#else
#define PROPANE_KERNELS_INT16_INL_H_
#endif

#include "kernels/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace propane::kernels::HWY_NAMESPACE {

inline constexpr float kLineLength = 32760;
inline constexpr int64_t kMostLine = 512;  // This counts elements.
// A sum of squares starts here, so that it outweighs all that underflows and is never denormal.
inline constexpr float kLeastSquares = kMostLine * FLT_MIN;

// Elements k and k + kLanes make a pair, which needs no shuffle whichever way the line runs.
inline int64_t pairs_in(int64_t depth) { return ceil_div(depth, 2 * kLanes) * kLanes; }

HWY_INLINE V pair_up(V low, V high, V scale) {
  const hn::RebindToUnsigned<Floats> words;
  const V bias = splat(0x1.8p23F);  // Leaves the nearest integer in the low bits.
  const auto low_bits = hn::BitCast(words, hn::MulAdd(low, scale, bias));
  const auto high_bits = hn::BitCast(words, hn::MulAdd(high, scale, bias));
  return hn::BitCast(kD, hn::OrAnd(hn::ShiftLeft<16>(high_bits), low_bits, hn::Set(words, 0xFFFF)));
}

// Returns the scales of lines with these sums of squares, and stores their inverses.
HWY_INLINE V scales_for(V squares, float* units) {
  const V unit = hn::Mul(hn::Sqrt(squares), splat(1 / kLineLength));
  hn::StoreU(unit, kD, units);
  return hn::Div(splat(1), unit);
}

// Calls body(first row), with the element type a constant, so that its loops test none.
template <class Body>
HWY_INLINE void with_type_known(const Matrix& m, const Body& body) {
  if (m.dtype == DType::kF32) return body(Row(static_cast<float*>(m.data)));
  if (m.dtype == DType::kBF16) return body(Row(m.data, DType::kBF16));
  body(Row(m.data, DType::kF16));
}

// The lines are the rows of `from`, at most kLanes of them; `to` is [line, pair].
inline void round_rows(const Matrix& from, float* to, int64_t to_stride, float* units) {
  const int64_t rows = from.rows, depth = from.cols, stride = from.stride;
  with_type_known(from, [&](Row in) HWY_ATTR __attribute__((always_inline)) {
    const auto each_pair = [&](int64_t r, const auto& body) HWY_ATTR
        __attribute__((always_inline)) {
          const int64_t at = r * stride;
          int64_t k = 0;
          for (; k + 2 * kLanes <= depth; k += 2 * kLanes) {
            body(k / 2, in.load(at + k), in.load(at + k + kLanes));
          }
          if (k == depth) return;
          const int64_t rest = depth - k - kLanes;
          body(k / 2, in.load(at + k, std::min(kLanes, depth - k)),
               rest > 0 ? in.load(at + k + kLanes, rest) : splat(0));
        };
    HWY_ALIGN float lanes[kLanes * kLanes];
    for (int64_t r = 0; r < kLanes; ++r) {
      V lows = splat(kLeastSquares), highs = lows;
      if (r < rows) {
        each_pair(r, [&](int64_t, V low, V high) HWY_ATTR {
          lows = hn::MulAdd(low, low, lows);
          highs = hn::MulAdd(high, high, highs);
        });
      }
      hn::Store(hn::Add(lows, highs), kD, lanes + r * kLanes);
    }
    V squares = splat(0);
    each_column(lanes, kLanes, [&](int64_t, V v) HWY_ATTR { squares = hn::Add(squares, v); });
    hn::Store(scales_for(squares, units), kD, lanes);
    for (int64_t r = 0; r < rows; ++r) {
      const V scale = splat(lanes[r]);
      float* out = to + r * to_stride;
      each_pair(r, [&](int64_t pair, V low, V high)
                       HWY_ATTR { hn::Store(pair_up(low, high, scale), kD, out + pair); });
    }
  });
}

// The lines are the columns of `from`, at most kTileCols of them; `to` is [pair, kTileCols].
inline void round_cols(const Matrix& from, float* to, float* units) {
  const int64_t depth = from.rows, stride = from.stride;
  const auto round = [&](const auto& load) HWY_ATTR __attribute__((always_inline)) {
    V scales[kTileVectors];
#pragma GCC unroll 4
    for (V& squares : scales) squares = splat(kLeastSquares);
    for (int64_t k = 0; k < depth; ++k) {
#pragma GCC unroll 4
      for (int64_t v = 0; v < kTileVectors; ++v) {
        const V x = load(k, v * kLanes);
        scales[v] = hn::MulAdd(x, x, scales[v]);
      }
    }
#pragma GCC unroll 4
    for (int64_t v = 0; v < kTileVectors; ++v)
      scales[v] = scales_for(scales[v], units + v * kLanes);
    // It goes backwards, since the last rows are the likeliest to be still in the cache.
    for (int64_t pair = pairs_in(depth) - 1; pair >= 0; --pair) {
      const int64_t k = pair + (pair & -kLanes);
#pragma GCC unroll 4
      for (int64_t v = 0; v < kTileVectors; ++v) {
        const V low = k < depth ? load(k, v * kLanes) : splat(0);
        const V high = k + kLanes < depth ? load(k + kLanes, v * kLanes) : splat(0);
        hn::Store(pair_up(low, high, scales[v]), kD, to + pair * kTileCols + v * kLanes);
      }
    }
  };
  if (from.cols < kTileCols) {
    return round([&](int64_t k, int64_t col) HWY_ATTR {
      return col < from.cols ? Row(from, k, col).load(0, std::min(kLanes, from.cols - col))
                             : splat(0);
    });
  }
  with_type_known(from, [&](Row in) HWY_ATTR __attribute__((always_inline)) {
    round([&](int64_t k, int64_t col) HWY_ATTR { return in.load(k * stride + col); });
  });
}

// Holds c = a b's operands for one block of the contraction: all of a, and kTileCols columns of b.
// Pairs are transposed in whole squares only, since arithmetic on them as floats could change them.
class PairProduct {
 public:
  static constexpr int64_t kCols = kTileCols;
  static constexpr int64_t kMostDepth = kMostLine;

  static int64_t size(int64_t rows, int64_t depth) {
    return kStaged + kCols * (1 + pairs_in(depth)) + padded(rows) * (1 + spread(pairs_in(depth)));
  }

  PairProduct(float* aligned, int64_t rows, int64_t most_depth)
      : stride_(spread(pairs_in(most_depth))),
        staged_(aligned),
        b_(staged_ + kStaged),
        b_units_(b_ + kCols * pairs_in(most_depth)),
        a_(b_units_ + kCols),
        a_units_(a_ + padded(rows) * stride_) {}

  void set_a(const Matrix& a, bool transposed) {
    const int64_t rows = transposed ? a.cols : a.rows, run = transposed ? kCols : kLanes;
    pairs_ = pairs_in(transposed ? a.rows : a.cols);
    for (int64_t row = 0; row < rows; row += run) {
      const int64_t count = std::min(run, rows - row);
      if (transposed) {
        round_cols(a.col_range(row, count), b_, a_units_ + row);
        const int64_t whole = round_up(count, kLanes);
        transpose_block({b_, DType::kF32, pairs_, whole, kCols},
                        {a_ + row * stride_, DType::kF32, whole, pairs_, stride_});
      } else {
        round_rows(a.row_range(row, count), a_ + row * stride_, stride_, a_units_ + row);
      }
    }
  }

  // Call set_a first.
  void set_b(const Matrix& b, bool transposed) const {
    if (!transposed) return round_cols(b, b_, b_units_);
    for (int64_t col = 0; col < b.rows; col += kLanes) {
      round_rows(b.row_range(col, std::min(kLanes, b.rows - col)), staged_, stride_,
                 b_units_ + col);
      transpose_block({staged_, DType::kF32, kLanes, pairs_, stride_},
                      {b_ + col, DType::kF32, pairs_, kLanes, kCols});
    }
  }

  void multiply(const Matrix& c, bool accumulate, Prefetcher ahead) const {
    multiply_strip<Operands::kPairs>({a_, stride_, b_, static_cast<float*>(c.data), c.stride,
                                      c.rows, c.cols, pairs_, accumulate, true, a_units_, b_units_},
                                     ahead);
  }

 private:
  static constexpr int64_t kStaged = round_up(kLanes * spread(kMostLine / 2), 16);
  static int64_t padded(int64_t rows) { return round_up(rows + kTileRows, kCols); }

  int64_t stride_, pairs_ = 0;
  float *staged_, *b_, *b_units_, *a_, *a_units_;
};

}  // namespace propane::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
