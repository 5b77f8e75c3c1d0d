#include "engine/emu/kernels/mac.h"

#include <cmath>

#include "base/parallel.h"
#include "base/shape.h"
#include "target/chip.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/emu/kernels/mac.cpp"
#include <hwy/foreach_target.h>
// This must follow foreach_target.h.
#include "engine/emu/kernels/mac_terms-inl.h"

HWY_BEFORE_NAMESPACE();
namespace propane::engine::emu::HWY_NAMESPACE {

// A task makes kRows x kCols results, kDepth products at a time, with its operands on the stack.
// A tile of results stays in registers for those kDepth.
inline constexpr int64_t kRows = 64, kCols = 128, kDepth = 128;
inline constexpr int64_t kTileRows = 4, kTileVectors = 2, kTileCols = kTileVectors * kLanes;

// Bounds what a few rows of a, or columns of b, can contribute.
struct Bound {
  float peak = 0;
  float norm = 0;
};

struct Left {
  HWY_ALIGN float value[kRows][kDepth];  // The unit is 2^-16.
  HWY_ALIGN float least[kRows][kDepth];  // A product is kept if |b| is at least this.
  Bound bounds[kRows / kTileRows];
};

struct Right {
  HWY_ALIGN float value[kDepth][kTileCols];
  Bound bound;
};

struct Tile {
  HWY_ALIGN int32_t sum[kTileRows][kTileCols];
  HWY_ALIGN int32_t fault[kTileRows][kTileCols];
};

// Infinity's stand-in gives 0 with 0, and with any other number more than finite terms can sum to.
inline constexpr float kStandIn = 0x1p80F, kLeastInfiniteSum = 0x1p55F;

HWY_INLINE V load_finite(const float* from, int64_t count) {
  if (count <= 0) return hn::Zero(kD);
  return clamp(Row(from).load(0, std::min(count, kLanes)), -kStandIn, kStandIn);
}

// Both pad with zeros, to whole tiles and to whole groups of four.
void pack_left(const float* a, int64_t stride, int64_t rows, int64_t depth, Left& left) {
  for (int64_t first = 0; first < rows; first += kTileRows) {
    V peak = hn::Zero(kD), most_squares = hn::Zero(kD);
    for (int64_t r = first; r < first + kTileRows; ++r) {
      V squares = hn::Zero(kD);
      for (int64_t k = 0; k < round_up(depth, 4); k += kLanes) {
        const V v = r < rows ? load_finite(a + r * stride + k, depth - k) : hn::Zero(kD);
        const V units = hn::Mul(v, splat(0x1p16F));
        hn::Store(units, kD, &left.value[r][k]);
        hn::Store(least_partner(v), kD, &left.least[r][k]);
        peak = hn::Max(peak, hn::Abs(units));
        squares = hn::MulAdd(units, units, squares);
      }
      most_squares = hn::Max(most_squares, hn::SumOfLanes(kD, squares));
    }
    left.bounds[first / kTileRows] = {max_of(peak), hn::GetLane(hn::Sqrt(most_squares))};
  }
}

void pack_right(const float* b, int64_t stride, int64_t depth, int64_t cols, Right& right) {
  V peak = hn::Zero(kD), most_squares = hn::Zero(kD);
  for (int64_t c = 0; c < kTileCols; c += kLanes) {
    V squares = hn::Zero(kD);
    for (int64_t k = 0; k < round_up(depth, 4); ++k) {
      const V v = k < depth ? load_finite(b + k * stride + c, cols - c) : hn::Zero(kD);
      hn::Store(v, kD, &right.value[k][c]);
      peak = hn::Max(peak, hn::Abs(v));
      squares = hn::MulAdd(v, v, squares);
    }
    most_squares = hn::Max(most_squares, squares);
  }
  right.bound = {max_of(peak), max_of(hn::Sqrt(most_squares))};
}

// The compiler unrolls this, so that arrays of vectors can stay in registers.
template <int64_t kCount, class Body>
HWY_INLINE void unrolled(const Body& body) {
#pragma GCC unroll 8
  for (int64_t i = 0; i < kCount; ++i) body(i);
}

// Adds `depth` products to each sum of the tile whose first row of `left` is `row`.
template <class Terms, int kGroup>
HWY_NOINLINE HWY_FLATTEN void accumulate(const Left& left, int64_t row, const Right& right,
                                         int64_t depth, Tile& tile) {
  // Groups of four need the registers for themselves, so they take one vector at a time.
  constexpr int64_t kVectors = kGroup == 1 ? kTileVectors : 1, kSums = kTileRows * kVectors;
  for (int64_t first = 0; first < kTileCols; first += kVectors * kLanes) {
    const auto col = [&](int64_t i) { return first + i % kVectors * kLanes; };
    const auto terms = [&](int64_t i) { return Terms(&tile.fault[i / kVectors][col(i)]); };
    const auto product = [&](int64_t i, int64_t k) HWY_ATTR {
      const int64_t r = row + i / kVectors;
      return terms(i).product(splat(left.value[r][k]), splat(left.least[r][k]),
                              hn::Load(kD, &right.value[k][col(i)]));
    };
    I sums[kSums];
    unrolled<kSums>([&](int64_t i)
                        HWY_ATTR { sums[i] = hn::Load(kI, &tile.sum[i / kVectors][col(i)]); });
    for (int64_t k = 0; k < depth; k += kGroup) {
      if constexpr (kGroup == 1) {
        unrolled<kSums>([&](int64_t i)
                            HWY_ATTR { sums[i] = terms(i).accumulate(sums[i], product(i, k)); });
      } else {
        // The groups run side by side, because each is one long chain of dependent instructions.
        decltype(product(0, 0)) groups[kSums];
        unrolled<kSums>([&](int64_t i) HWY_ATTR { groups[i] = product(i, k); });
        unrolled<kGroup - 1>([&](int64_t lane) HWY_ATTR {
          unrolled<kSums>([&](int64_t i) HWY_ATTR {
            groups[i] = terms(i).add_lossy(groups[i], product(i, k + 1 + lane));
          });
        });
        unrolled<kSums>([&](int64_t i)
                            HWY_ATTR { sums[i] = terms(i).accumulate(sums[i], groups[i]); });
      }
    }
    unrolled<kSums>([&](int64_t i) HWY_ATTR {
      hn::Store(hn::Sub(sums[i], Terms::bias(depth)), kI, &tile.sum[i / kVectors][col(i)]);
    });
  }
}

// Takes the cheapest form that the operands' sizes prove to be exact.
template <int kGroup>
void accumulate_exactly(const Left& left, int64_t row, const Right& right, int64_t depth,
                        Tile& tile) {
  V so_far = hn::Zero(kD);
  for (const auto& sums : tile.sum) {
    for (int64_t c = 0; c < kTileCols; c += kLanes) {
      so_far = hn::Max(so_far, hn::Abs(hn::ConvertTo(kD, hn::Load(kI, sums + c))));
    }
  }
  const Bound& a = left.bounds[row / kTileRows];
  // Cauchy-Schwarz bounds every partial sum. The margin covers all rounding, the bound's own too.
  if (max_of(so_far) + a.norm * right.bound.norm >= 0.999F * kCeilingUnits) {
    accumulate<AnyTerms<true>, kGroup>(left, row, right, depth, tile);
  } else if (HWY_NATIVE_FMA && a.peak * right.bound.peak < kSmallUnits) {
    accumulate<SmallTerms<kGroup>, kGroup>(left, row, right, depth, tile);
  } else {
    accumulate<AnyTerms<false>, kGroup>(left, row, right, depth, tile);
  }
}

HWY_INLINE V wide_result_of(const Arithmetic& arithmetic, I sum) {
  const V value = hn::Mul(from_bits(sum), splat(0x1p-16F));
  const auto infinite = hn::Ge(hn::Abs(value), splat(kLeastInfiniteSum));
  return Rounder(arithmetic)(hn::IfThenElse(infinite, hn::Mul(value, splat(kInfinity)), value));
}

HWY_INLINE V result_of(const Arithmetic& arithmetic, bool truncates, I sum, I fault) {
  // fp32 holds 24 bits. The rest become one sticky bit, so that nothing is rounded twice.
  const I size = hn::Abs(sum), low = hn::And(size, hn::Set(kI, 0x7F));
  const I sticky = hn::And(hn::Or(size, hn::Add(low, hn::Set(kI, 0x7F))), hn::Set(kI, ~0x7F));
  const I short_size = hn::IfThenElse(hn::Lt(size, hn::Set(kI, 1 << 24)), size, sticky);
  V value = hn::CopySign(hn::Mul(hn::ConvertTo(kD, short_size), splat(0x1p-16F)), from_bits(sum));
  value = truncates ? hn::And(value, splat_bits(~0x1FFF)) : Rounder(arithmetic)(value);
  const V infinity = hn::CopySign(splat(kInfinity), from_bits(fault));
  value = hn::IfThenElse(hn::RebindMask(kD, hn::Eq(fault, hn::Zero(kI))), value, infinity);
  const V overflow =
      arithmetic.overflow_is_zero ? hn::Zero(kD) : hn::CopySign(splat(kInfinity), value);
  return hn::IfThenElse(hn::Lt(hn::Abs(value), splat(target::kAccumulatorCeiling)), value,
                        overflow);
}

// Rounds the sums that lie within the `rows` x `cols` that remain of the product.
HWY_NOINLINE HWY_FLATTEN void finish(const Arithmetic arithmetic, const Product& shape,
                                     const Tile& tile, float* c, int64_t rows, int64_t cols) {
  for (int64_t row = 0; row < std::min(rows, kTileRows); ++row) {
    each_vector(std::min(cols, kTileCols), [&](int64_t col, int64_t n) HWY_ATTR {
      const I sum = hn::Load(kI, &tile.sum[row][col]), fault = hn::Load(kI, &tile.fault[row][col]);
      const V result = arithmetic.wide_sums ? wide_result_of(arithmetic, sum)
                                            : result_of(arithmetic, shape.truncates, sum, fault);
      Row(c + row * shape.n).store(result, col, n);
    });
  }
}

void multiply_block(const Arithmetic& arithmetic, const Product& shape, const float* a,
                    const float* b, float* c, int64_t rows, int64_t cols) {
  Left left;
  Right right;
  Tile tiles[kCols / kTileCols][kRows / kTileRows];
  const auto add = arithmetic.wide_sums    ? accumulate<WideTerms, 1>
                   : arithmetic.four_lanes ? accumulate_exactly<4>
                                           : accumulate_exactly<1>;
  for (int64_t k = 0; k < shape.k; k += kDepth) {
    const int64_t depth = std::min(kDepth, shape.k - k);
    pack_left(a + k, shape.k, rows, depth, left);
    for (int64_t col = 0; col < cols; col += kTileCols) {
      pack_right(b + k * shape.n + col, shape.n, depth, cols - col, right);
      for (int64_t row = 0; row < rows; row += kTileRows) {
        Tile& tile = tiles[col / kTileCols][row / kTileRows];
        if (k == 0) tile = {};
        add(left, row, right, depth, tile);
        if (k + depth < shape.k) continue;
        finish(arithmetic, shape, tile, c + row * shape.n + col, rows - row, cols - col);
      }
    }
  }
}

void multiply_all(const Arithmetic& arithmetic, const Product& shape, const float* a,
                  const float* b, float* c) {
  const int64_t down = ceil_div(shape.m, kRows), across = ceil_div(shape.n, kCols);
  parallel_for(shape.batch * down * across, 1, [&](int64_t task, int64_t /*end*/) {
    const int64_t matrix = task / (down * across);
    const int64_t row = task % down * kRows, col = task / down % across * kCols;
    multiply_block(arithmetic, shape, a + (matrix * shape.m + row) * shape.k,
                   b + matrix * shape.k * shape.n + col,
                   c + (matrix * shape.m + row) * shape.n + col, std::min(kRows, shape.m - row),
                   std::min(kCols, shape.n - col));
  });
}

}  // namespace propane::engine::emu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace propane::engine::emu {

HWY_EXPORT(multiply_all);

void multiply_accumulate(const Arithmetic& arithmetic, const Product& shape, const float* a,
                         const float* b, float* c) {
  HWY_DYNAMIC_DISPATCH(multiply_all)(arithmetic, shape, a, b, c);
}

}  // namespace propane::engine::emu
#endif
