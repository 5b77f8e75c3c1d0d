// The heart of every fp32 or int16 product: a tile of the result, summed in registers. Highway
// includes this once for each target.
#if defined(PROPANE_KERNELS_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef PROPANE_KERNELS_TILE_INL_H_
#undef PROPANE_KERNELS_TILE_INL_H_
#else
#define PROPANE_KERNELS_TILE_INL_H_
#endif

#include "base/shape.h"
#include "kernels/copy-inl.h"

HWY_BEFORE_NAMESPACE();
namespace propane::kernels::HWY_NAMESPACE {

// The sums take three quarters of the registers, of which AVX2 has half as many as the rest.
inline constexpr int64_t kTileRows = 6;
inline constexpr int64_t kTileVectors = HWY_TARGET == HWY_AVX2 || kLanes == 1 ? 2 : 4;
inline constexpr int64_t kTileCols = kTileVectors * kLanes;

// Asks for a matrix a cache line at a time, so that it arrives while other work is done.
class Prefetcher {
 public:
  Prefetcher() = default;
  explicit Prefetcher(const Matrix& m)
      : row_(static_cast<const char*>(m.data)),
        width_(m.cols * static_cast<int64_t>(size_of(m.dtype))),
        stride_(m.stride * static_cast<int64_t>(size_of(m.dtype))),
        left_(m.rows * ceil_div(width_, kLineBytes)) {}

  [[nodiscard]] int64_t left() const { return left_; }

  HWY_INLINE void step() {
    __builtin_prefetch(row_ + offset_, 0, 2);
    --left_;
    offset_ += kLineBytes;
    if (offset_ < width_) return;
    offset_ = 0;
    row_ += stride_;
  }

 private:
  static constexpr int64_t kLineBytes = 64;
  const char* row_ = nullptr;
  int64_t width_ = 0, stride_ = 0, left_ = 0, offset_ = 0;
};

// Returns sum + a b. Left alone, GCC moves and spills the sums where there are only 16 registers.
HWY_INLINE V add_product(V sum, V a, V b) {
#if HWY_TARGET == HWY_AVX2
  __m256 bits = sum.raw;
  asm volatile("vfmadd231ps %2, %1, %0" : "+x"(bits) : "x"(a.raw), "x"(b.raw));
  return V{bits};
#else
  return hn::MulAdd(a, b, sum);
#endif
}

// Does the same for lanes that hold an int32 and two pairs of int16.
HWY_INLINE V add_pair_products(V sum, V a, V b) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL
  // We avoid the intrinsic: Highway 1.0 tests for this instruction, but enables its 256-bit twin.
  __m512 bits = sum.raw;
  asm volatile("vpdpwssd %2, %1, %0" : "+v"(bits) : "v"(a.raw), "v"(b.raw));
  return V{bits};
#elif HWY_TARGET == HWY_AVX2
  __m256 bits = sum.raw, products;
  asm volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
               : "+x"(bits), "=&x"(products)
               : "x"(a.raw), "x"(b.raw));
  return V{bits};
#else
  const auto x = hn::BitCast(kInts, a), y = hn::BitCast(kInts, b);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  const Ints products{_mm512_madd_epi16(x.raw, y.raw)};
#else
  const auto low = [](Ints v) HWY_ATTR { return hn::ShiftRight<16>(hn::ShiftLeft<16>(v)); };
  const Ints products =
      hn::Add(hn::Mul(low(x), low(y)), hn::Mul(hn::ShiftRight<16>(x), hn::ShiftRight<16>(y)));
#endif
  return hn::BitCast(kD, hn::Add(hn::BitCast(kInts, sum), products));
#endif
}

// c = a b or c += a b, in fp32, where c is at most kTileCols wide.
struct Strip {
  const float* a;
  int64_t a_stride;
  const float* b;  // [depth, kTileCols]
  float* c;
  int64_t c_stride;
  int64_t rows, cols, depth;
  bool accumulate = false;
  bool cold_c = false;  // It is not in the cache.
  // For pairs, these give what 1 stands for in each row of a and each column of b, to the end of
  // the last tile.
  const float* a_units = nullptr;
  const float* b_units = nullptr;
};

enum class Operands {
  kFloats,
  kTransposedFloats,  // a is stored [depth, rows], and is read to the end of the last tile.
  kPairs,             // Each float's bits are two int16, so a step of the depth takes two products.
};

template <int64_t kVectors, Operands kOperands>
HWY_NOINLINE void multiply_tiles(const Strip& p, Prefetcher& ahead) {
  constexpr int64_t kUnroll = 4;
  constexpr bool kTransposed = kOperands == Operands::kTransposedFloats;
  constexpr bool kPairs = kOperands == Operands::kPairs;
  const int64_t depth = p.depth, c_step = p.c_stride, cols = p.cols;
  const int64_t a_row = kTransposed ? 1 : p.a_stride, a_step = kTransposed ? p.a_stride : 1;
  for (int64_t row = 0; row < p.rows; row += kTileRows) {
    const int64_t rows = std::min(kTileRows, p.rows - row);
    float* c = p.c + row * c_step;
    const float* b = p.b;
    const float* a[kTileRows];  // Rows past the end repeat the last.
    V sums[kTileRows][kVectors];
#pragma GCC unroll 16
    for (int64_t r = 0; r < kTileRows; ++r) {
      a[r] = p.a + (row + (kTransposed ? r : std::min(r, rows - 1))) * a_row;
#pragma GCC unroll 4
      for (int64_t v = 0; v < kVectors; ++v) sums[r][v] = splat(0);
    }
    int64_t at = 0;
    const auto steps = [&](auto count) HWY_ATTR __attribute__((always_inline)) {
#pragma GCC unroll 4
      for (int64_t k = 0; k < decltype(count)::value; ++k) {
        V right[kVectors];
#pragma GCC unroll 4
        for (int64_t v = 0; v < kVectors; ++v) {
          right[v] = hn::Load(kD, b + k * kTileCols + v * kLanes);
        }
#pragma GCC unroll 16
        for (int64_t r = 0; r < kTileRows; ++r) {
          const V left = splat(a[r][at + k * a_step]);
#pragma GCC unroll 4
          for (int64_t v = 0; v < kVectors; ++v) {
            sums[r][v] = kPairs ? add_pair_products(sums[r][v], left, right[v])
                                : add_product(sums[r][v], left, right[v]);
          }
        }
      }
      b += count * kTileCols;
      at += count * a_step;
      asm("" : "+r"(at), "+r"(b));  // Otherwise GCC runs out of registers for its pointers.
    };
    constexpr std::integral_constant<int64_t, kUnroll> kSeveral;
    int64_t turns = depth / kUnroll;
    if (p.cold_c) {
      const float* line = c;
      for (int64_t n = std::min(rows, turns); n > 0; --n, --turns, line += c_step) {
#pragma GCC unroll 4
        for (int64_t i = 0; i < kVectors * kLanes; i += 16) __builtin_prefetch(line + i, 0, 2);
        steps(kSeveral);
      }
    }
    if (ahead.left() > 0) {
      Prefetcher lines = ahead;
      for (int64_t n = std::min(lines.left(), turns); n > 0; --n, --turns) {
        lines.step();
        steps(kSeveral);
      }
      ahead = lines;
    }
    for (; turns > 0; --turns) steps(kSeveral);
    for (int64_t n = depth % kUnroll; n > 0; --n) steps(std::integral_constant<int64_t, 1>());

    if constexpr (kPairs) {
#pragma GCC unroll 16
      for (int64_t r = 0; r < kTileRows; ++r) {
        const V a_unit = splat(p.a_units[row + r]);
#pragma GCC unroll 4
        for (int64_t v = 0; v < kVectors; ++v) {
          const V whole = hn::ConvertTo(kD, hn::BitCast(kInts, sums[r][v]));
          sums[r][v] = hn::Mul(hn::Mul(whole, hn::Load(kD, p.b_units + v * kLanes)), a_unit);
        }
      }
    }
    const bool adds = p.accumulate;
    if (rows == kTileRows && cols == kVectors * kLanes) {
#pragma GCC unroll 16
      for (int64_t r = 0; r < kTileRows; ++r) {
#pragma GCC unroll 4
        for (int64_t v = 0; v < kVectors; ++v) {
          float* to = c + r * c_step + v * kLanes;
          hn::StoreU(adds ? hn::Add(sums[r][v], hn::LoadU(kD, to)) : sums[r][v], kD, to);
        }
      }
      continue;
    }
    HWY_ALIGN float edge[kTileRows][kVectors * kLanes];
#pragma GCC unroll 16
    for (int64_t r = 0; r < kTileRows; ++r) {
#pragma GCC unroll 4
      for (int64_t v = 0; v < kVectors; ++v) hn::Store(sums[r][v], kD, &edge[r][v * kLanes]);
    }
    for (int64_t r = 0; r < rows; ++r) {
      const Row out(c + r * c_step);
      each_vector(cols, [&](int64_t i, int64_t n) HWY_ATTR {
        const V sum = hn::Load(kD, &edge[r][i]);
        out.store(adds ? hn::Add(sum, out.load(i, n)) : sum, i, n);
      });
    }
  }
}

template <Operands kOperands, int64_t kVectors = kTileVectors>
HWY_INLINE void multiply_strip(const Strip& p, Prefetcher& ahead) {
  if constexpr (kVectors > 1) {
    if (p.cols <= (kVectors - 1) * kLanes) {
      return multiply_strip<kOperands, kVectors - 1>(p, ahead);
    }
  }
  multiply_tiles<kVectors, kOperands>(p, ahead);
}

// The right side of a product, as strips of kTileCols columns that are read from end to end.
class Panel {
 public:
  static int64_t size(int64_t rows, int64_t cols) { return rows * round_up(cols, kTileCols); }

  Panel() = default;
  Panel(float* aligned, int64_t most_rows) : data_(aligned), most_rows_(most_rows) {}

  // Puts `from` at column `first`, and leaves the columns before it as they are.
  void pack(const Matrix& from, bool transposed, int64_t first = 0) const {
    const int64_t rows = transposed ? from.cols : from.rows;
    const int64_t cols = transposed ? from.rows : from.cols;
    for (int64_t col = 0, width = 0; col < cols; col += width) {
      const int64_t lane = (first + col) % kTileCols;
      width = std::min(kTileCols - lane, cols - col);
      const Matrix to{strip(first + col - lane) + lane, DType::kF32, rows, width, kTileCols};
      // Stale lanes could be denormal, and slow.
      if (lane == 0 && width < kTileCols) std::fill_n(strip(first + col), rows * kTileCols, 0.0F);
      transposed ? transpose_block(from.row_range(col, width), to)
                 : copy_block(from.col_range(col, width), to);
    }
  }

  // Returns the panel without its first rows and columns. `col` is a multiple of kTileCols.
  [[nodiscard]] Panel from(int64_t row, int64_t col) const {
    return {strip(col) + row * kTileCols, most_rows_};
  }

  // c = a times the panel's top left corner, on this thread. a and c are fp32.
  template <bool kTransposed = false>
  void multiply(const Matrix& a, const Matrix& c, bool accumulate = false, bool cold_c = false,
                Prefetcher ahead = {}) const {
    for (int64_t col = 0; col < c.cols; col += kTileCols) {
      multiply_strip<kTransposed ? Operands::kTransposedFloats : Operands::kFloats>(
          {static_cast<float*>(a.data), a.stride, strip(col), static_cast<float*>(c.data) + col,
           c.stride, c.rows, std::min(kTileCols, c.cols - col), kTransposed ? a.rows : a.cols,
           accumulate, cold_c},
          ahead);
    }
  }

 private:
  [[nodiscard]] float* strip(int64_t col) const { return data_ + col * most_rows_; }

  float* data_ = nullptr;
  int64_t most_rows_ = 0;
};

// Returns a stride for rows of so many floats. Rows a multiple of 1 KiB apart would fall in few
// sets of the cache.
constexpr int64_t spread(int64_t cols) { return round_up(cols, 32) + 16; }

}  // namespace propane::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
