// Products whose operands are rounded to int16, against plain loops.
#include "base/parallel.h"
#include "kernels/blocked_gemm.h"
#include "kernels/gemm.h"
#include "kernels/harness.h"

namespace propane::kernels {
namespace {

class Int16 : public OnEachTarget {};
INSTANTIATE_TEST_SUITE_P(Targets, Int16, OnEachTarget::all_and_vnni());

// The targets stand for CPUs with and without fast int16. Nothing else bears on the choice.
TEST_P(Int16, IsTheDefaultWhereItIsFastAndBf16NeverIs) {
  EXPECT_EQ(default_precision(), has_fast_int16() ? Precision::kInt16 : Precision::kF32);
}

struct Product {
  Product(Rng& rng, int64_t m, int64_t n, int64_t k, int flags, DType b_type = DType::kF32)
      : depth(k),
        options{(flags & 1) != 0, (flags & 2) != 0, (flags & 4) != 0, true},
        a(rng, options.transpose_a ? k : m, options.transpose_a ? m : k),
        b(rng, options.transpose_b ? n : k, options.transpose_b ? k : n, b_type),
        c(m, n) {}

  [[nodiscard]] double left(int64_t i, int64_t k) const {
    return options.transpose_a ? a(k, i) : a(i, k);
  }
  [[nodiscard]] double right(int64_t k, int64_t j) const {
    return options.transpose_b ? b(j, k) : b(k, j);
  }
  void set_row(int64_t i, const std::function<double(int64_t)>& value) {
    for (int64_t k = 0; k < depth; ++k) {
      const auto narrow = static_cast<float>(value(k));
      options.transpose_a ? a.set(k, i, narrow) : a.set(i, k, narrow);
    }
  }
  void set_col(int64_t j, const std::function<double(int64_t)>& value) {
    for (int64_t k = 0; k < depth; ++k) {
      const auto narrow = static_cast<float>(value(k));
      options.transpose_b ? b.set(j, k, narrow) : b.set(k, j, narrow);
    }
  }

  void run() {
    for (int64_t i = 0; options.accumulate && i < c->rows * c->cols; ++i) {
      c.set(i / c->cols, i % c->cols, 2);
    }
    gemm(a, b, c, options);
  }

  // As a share of the product of the two lines' lengths.
  [[nodiscard]] double error(int64_t i, int64_t j) const {
    double want = options.accumulate ? 2 : 0, left_squares = 0, right_squares = 0;
    for (int64_t k = 0; k < depth; ++k) {
      const double x = left(i, k), y = right(k, j);
      want += x * y;
      left_squares += x * x;
      right_squares += y * y;
    }
    return std::abs(c(i, j) - want) / std::sqrt(left_squares * right_squares);
  }

  // Rounding to whole units errs by the root of 1/12, in each of two lines 32,760 units long.
  void expect_only_rounding() const {
    const double typical = std::sqrt(2.0 / 12) / 32760;
    double squares = 0;
    for (int64_t i = 0; i < c->rows * c->cols; ++i) {
      const double found = error(i / c->cols, i % c->cols);
      ASSERT_LE(found, 6 * typical) << i / c->cols << ", " << i % c->cols;
      squares += found * found;
    }
    const double mean = std::sqrt(squares / static_cast<double>(c->rows * c->cols));
    EXPECT_LE(mean, 1.1 * typical);
    EXPECT_GE(mean, 0.3 * typical) << "nothing was rounded";
  }

  int64_t depth;
  GemmOptions options;
  Guarded a, b, c;
};

TEST_P(Int16, EveryLayoutAndType) {
  for (int flags = 0; flags < 8; ++flags) {
    SCOPED_TRACE(flags);
    // The last pair of a line is whole, half empty, and partly filled in either half.
    Product product(rng, 67, 83, std::array{64, 80, 67, 91}[flags / 2], flags,
                    kFloatTypes[flags % 3]);
    product.run();
    product.expect_only_rounding();
  }
}

TEST_P(Int16, LinesOfVeryDifferentSizesEachKeepTheirPrecision) {
  for (int flags = 0; flags < 4; ++flags) {
    Product product(rng, 64, 64, 70, flags);
    for (int line = 0; line < 64; ++line) {
      const double factor = std::pow(10, line % 25 - 12);
      product.set_row(line, [&](int64_t k) { return factor * product.left(line, k); });
      product.set_col(line, [&](int64_t k) { return product.right(k, line) / factor; });
    }
    product.run();
    product.expect_only_rounding();
  }
}

TEST_P(Int16, ExtremeLinesDoNotOverflow) {
  for (int flags = 0; flags < 4; ++flags) {
    Product product(rng, 64, 64, 512, flags);
    const auto level = [](int64_t) { return -3.0; };
    const auto spike = [](int64_t k) { return k == 300 ? 1e9 : 0; };
    product.set_row(0, level);
    product.set_col(0, level);
    product.set_row(1, spike);
    product.set_col(1, spike);
    product.set_row(2, [](int64_t) { return 0; });
    product.set_row(3, [](int64_t) { return 1e-30; });  // Its square underflows.
    product.run();
    // Equal elements all round the same way, by up to half of their 1,448 units.
    EXPECT_LE(product.error(0, 0), 1.0 / 1448);
    EXPECT_LE(product.error(1, 1), 1e-6);
    EXPECT_EQ(product.c(2, 5), 0);
    EXPECT_LE(std::abs(product.c(3, 5)), 1e-27);
  }
}

TEST_P(Int16, WhatIsNotFiniteSpoilsItsOwnLineAlone) {
  for (int flags = 0; flags < 4; ++flags) {
    Product product(rng, 64, 64, 64, flags);
    product.set_row(7, [](int64_t k) { return k == 9 ? NAN : 1; });
    product.set_col(20, [](int64_t k) { return k == 40 ? INFINITY : 1; });
    product.run();
    for (int64_t i = 0; i < int64_t{64} * 64; ++i) {
      ASSERT_EQ(std::isfinite(product.c(i / 64, i % 64)), i / 64 != 7 && i % 64 != 20) << i;
    }
  }
}

TEST(Int16Gemm, SeveralBlocksEachWay) {
  Rng rng(7);
  for (const int flags : {0, 3, 5, 6}) {
    Product deep(rng, 65, 131, 1100, flags), tall(rng, 601, 64, 500, flags);
    for (Product* product : {&deep, &tall}) {
      product->run();
      product->expect_only_rounding();
    }
  }
}

TEST(Int16Gemm, ARowHasTheSameBitsInAnyBatchAndOnAnyThreads) {
  Rng rng(7);
  Product whole(rng, 100, 200, 600, 2);
  set_thread_count(5);
  whole.run();
  set_thread_count(1);
  const Guarded few(3, 200);
  const Matrix rows = whole.a->row_range(41, 3);
  gemm(rows, whole.b, few, whole.options);
  set_thread_count(0);
  for (int64_t i = 0; i < 600; ++i)
    ASSERT_EQ(few(i / 200, i % 200), whole.c(41 + i / 200, i % 200));
}

TEST(Int16Gemm, AnAdaptersThinProductsStayInFp32) {
  Rng rng(7);
  Product narrow(rng, 70, 8, 70, 2), shallow(rng, 70, 70, 8, 2), low(rng, 8, 70, 70, 1);
  for (Product* product : {&narrow, &shallow, &low}) {
    product->run();
    for (int64_t i = 0; i < 8; ++i) EXPECT_LE(product->error(i, i), 2e-7);
  }
}

}  // namespace
}  // namespace propane::kernels
