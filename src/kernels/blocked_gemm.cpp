// In a training step one operand, the weight or its gradient, comes from memory and is used for
// only a few hundred tokens. A library packs it and then multiplies, so the two take turns; here
// each panel is fetched during the product of the one before.

// Highway 1.0 makes code for VNNI only on request.
#ifndef HWY_WANT_AVX3_DL
#define HWY_WANT_AVX3_DL
#endif

#include "kernels/blocked_gemm.h"

#include <limits>

#include "base/parallel.h"
#include "kernels/scratch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/blocked_gemm.cpp"
#include <hwy/foreach_target.h>
// This must follow foreach_target.h.
#include "kernels/int16-inl.h"

HWY_BEFORE_NAMESPACE();
namespace propane::kernels::HWY_NAMESPACE {

constexpr int64_t kBlockFloats = 1 << 17;  // So much of a stays in the L2 cache.
// These bound the scratch memory, whatever the shapes.
constexpr int64_t kMostRows = 1026, kNarrowCols = 512;

// Takes rows and columns of an operand as the product sees it, whichever way it is stored.
Matrix part(const Matrix& m, bool transposed, int64_t row, int64_t rows, int64_t col,
            int64_t cols) {
  return transposed ? m.row_range(col, cols).col_range(row, rows)
                    : m.row_range(row, rows).col_range(col, cols);
}

// PairProduct's counterpart in fp32.
class FloatProduct {
 public:
  static constexpr int64_t kCols = 64;
  static constexpr int64_t kMostDepth = 384;

  static int64_t size(int64_t rows, int64_t depth) { return depth * kCols + rows * spread(depth); }

  FloatProduct(float* aligned, int64_t /*rows*/, int64_t most_depth)
      : b_(aligned, most_depth),
        packed_(aligned + most_depth * kCols),
        stride_(spread(most_depth)) {}

  void set_a(const Matrix& a, bool transposed) {
    a_ = a;
    if (!transposed && a.dtype == DType::kF32) return;
    a_ = {packed_, DType::kF32, transposed ? a.cols : a.rows, transposed ? a.rows : a.cols,
          stride_};
    transposed ? transpose_block(a, a_) : copy_block(a, a_);
  }
  void set_b(const Matrix& b, bool transposed) const { b_.pack(b, transposed); }
  void multiply(const Matrix& c, bool accumulate, Prefetcher ahead) const {
    b_.multiply(a_, c, accumulate, true, ahead);
  }

 private:
  Matrix a_;
  Panel b_;
  float* packed_;
  int64_t stride_;
};

// Multiplies on this thread, taking `step` of the contraction at a time. c is fp32.
template <class Product>
void multiply_block(const Matrix& a, const Matrix& b, const Matrix& c, GemmOptions options,
                    int64_t step, float* scratch) {
  const int64_t depth = options.transpose_a ? a.rows : a.cols;
  Product product(scratch, c.rows, step);
  const auto part_of_b = [&](int64_t k, int64_t col) {
    return part(b, options.transpose_b, k, std::min(step, depth - k), col,
                std::min(Product::kCols, c.cols - col));
  };
  for (int64_t k = 0; k < depth; k += step) {
    product.set_a(part(a, options.transpose_a, 0, c.rows, k, std::min(step, depth - k)),
                  options.transpose_a);
    for (int64_t col = 0; col < c.cols; col += Product::kCols) {
      const int64_t end = std::min(col + Product::kCols, c.cols);
      const Prefetcher next = end < c.cols       ? Prefetcher(part_of_b(k, end))
                              : k + step < depth ? Prefetcher(part_of_b(k + step, 0))
                                                 : Prefetcher();
      product.set_b(part_of_b(k, col), options.transpose_b);
      product.multiply(c.col_range(col, end - col), options.accumulate || k > 0, next);
    }
  }
}

struct Grid {
  int64_t rows, cols;  // This is the size of a block of c.
};

// Every block packs its own operands, so few are best, but each thread needs an equal share.
Grid choose_grid(int64_t m, int64_t n, int64_t depth, int64_t row_floats, bool packs_a) {
  constexpr int64_t kLeastWork = 1 << 18;  // Fewer multiply-adds are not worth waking a thread.
  constexpr double kPackCost = 16;         // Packing an element costs this many multiply-adds.
  const int64_t threads = std::clamp<int64_t>(m * n * depth / kLeastWork, 1, thread_count());
  const int64_t fewest = std::max(ceil_div(m * row_floats, kBlockFloats), ceil_div(m, kMostRows));
  Grid best{};
  double least = std::numeric_limits<double>::infinity();
  for (int64_t down = fewest; down < fewest + threads; ++down) {
    for (int64_t across = 1; across <= threads; ++across) {
      const Grid grid{round_up(ceil_div(m, down), kTileRows),
                      round_up(ceil_div(n, across), kTileCols)};
      const int64_t turns = ceil_div(ceil_div(m, grid.rows) * ceil_div(n, grid.cols), threads);
      const auto rows = static_cast<double>(grid.rows), cols = static_cast<double>(grid.cols);
      const double cost = static_cast<double>(turns) *
                          (rows * cols + kPackCost * (cols + rows * (packs_a ? 1 : 0.5)));
      if (cost >= least) continue;
      best = grid;
      least = cost;
    }
  }
  return best;
}

void blocked_product(const Matrix& a, const Matrix& b, const Matrix& c, GemmOptions options) {
  const int64_t depth = options.transpose_a ? a.rows : a.cols;
  if (c.rows == 0 || c.cols == 0) return;
  const int64_t most = options.int16 ? PairProduct::kMostDepth : FloatProduct::kMostDepth;
  const int64_t step = round_up(ceil_div(depth, ceil_div(depth, most)), 32);
  const Grid grid = choose_grid(c.rows, c.cols, depth, options.int16 ? step / 2 : step,
                                options.transpose_a || options.int16);
  const auto multiply = options.int16 ? multiply_block<PairProduct> : multiply_block<FloatProduct>;
  const int64_t across = ceil_div(c.cols, grid.cols);
  const int64_t operands =
      round_up(std::max(PairProduct::size(kMostRows, PairProduct::kMostDepth),
                        FloatProduct::size(kMostRows, FloatProduct::kMostDepth)),
               16);
  thread_local Scratch scratch;
  const Scratch::Shares shares = scratch.for_each_worker(operands + kMostRows * kNarrowCols);
  parallel_for(ceil_div(c.rows, grid.rows) * across, 1, [&](int64_t index, int64_t) {
    const int64_t row = index / across * grid.rows, rows = std::min(grid.rows, c.rows - row);
    const int64_t col = index % across * grid.cols, cols = std::min(grid.cols, c.cols - col);
    const Matrix left = part(a, options.transpose_a, row, rows, 0, depth);
    const Matrix right = part(b, options.transpose_b, 0, depth, col, cols);
    const Matrix block = part(c, false, row, rows, col, cols);
    if (c.dtype == DType::kF32) return multiply(left, right, block, options, step, shares.mine());
    // A narrow result is summed in fp32, and rounded once.
    for (int64_t at = 0; at < cols; at += kNarrowCols) {
      const int64_t width = std::min(kNarrowCols, cols - at);
      const Matrix wide{shares.mine() + operands, DType::kF32, rows, width, width};
      if (options.accumulate) copy_block(block.col_range(at, width), wide);
      multiply(left, part(right, options.transpose_b, 0, depth, at, width), wide, options, step,
               shares.mine());
      copy_block(wide, block.col_range(at, width));
    }
  });
}

// Without VNNI a product takes two instructions. That pays only with three vector units, two of
// which multiply integers: not with AVX-512, nor on the first CPUs to have AVX2.
bool pairs_pay() {
#if HWY_TARGET == HWY_AVX2
  return !__builtin_cpu_is("haswell") && !__builtin_cpu_is("broadwell") &&
         !__builtin_cpu_is("amdfam15h") && !__builtin_cpu_is("amdfam17h");
#else
  return HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL;
#endif
}

}  // namespace propane::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace propane::kernels {

HWY_EXPORT(blocked_product);
HWY_EXPORT(pairs_pay);

bool has_fast_int16() { return HWY_DYNAMIC_DISPATCH(pairs_pay)(); }

void blocked_gemm(const Matrix& a, const Matrix& b, const Matrix& c, GemmOptions options) {
  HWY_DYNAMIC_DISPATCH(blocked_product)(a, b, c, options);
}

}  // namespace propane::kernels
#endif
