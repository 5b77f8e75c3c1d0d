// The kernels that multiply matrices, against plain loops.
#include <array>

#include "base/parallel.h"
#include "kernels/attention.h"
#include "kernels/blocked_gemm.h"
#include "kernels/cached_attention.h"
#include "kernels/gemm.h"
#include "kernels/harness.h"
#include "kernels/matvec.h"

namespace propane::kernels {
namespace {

class Products : public OnEachTarget {};
INSTANTIATE_TEST_SUITE_P(Targets, Products, OnEachTarget::all_and_vnni());

void expect_every_layout_and_type(Rng& rng, int64_t m, int64_t n, int64_t depth) {
  const std::pair<DType, DType> types[] = {
      {DType::kF32, DType::kF32}, {DType::kBF16, DType::kF32}, {DType::kBF16, DType::kBF16}};
  for (const auto& [in, out] : types) {
    for (int flags = 0; flags < 8; ++flags) {
      const GemmOptions options{(flags & 1) != 0, (flags & 2) != 0, (flags & 4) != 0};
      const Guarded a(rng, options.transpose_a ? depth : m, options.transpose_a ? m : depth, in);
      const Guarded b(rng, options.transpose_b ? n : depth, options.transpose_b ? depth : n, in);
      Guarded c(m, n, out);
      for (int64_t i = 0; options.accumulate && i < m * n; ++i) c.set(i / n, i % n, 2);
      gemm(a, b, c, options);
      EXPECT_TRUE(c.is(
          [&](int64_t i, int64_t j) {
            return (options.accumulate ? 2 : 0) + sum(depth, [&](int64_t k) {
                     return (options.transpose_a ? a(k, i) : a(i, k)) *
                            (options.transpose_b ? b(j, k) : b(k, j));
                   });
          },
          std::max(10.0, std::sqrt(depth))))
          << "flags " << flags;
    }
  }
}

TEST_P(Products, GemmInEveryLayoutAndType) {
  expect_every_layout_and_type(rng, 19, 35, 67);
  expect_every_layout_and_type(rng, 1, 1, 1);
  expect_every_layout_and_type(rng, 7, 115, 3);
}

TEST(Gemm, SeveralBlocksEachWay) {
  Rng rng(7);
  expect_every_layout_and_type(rng, 7, 131, 801);
  expect_every_layout_and_type(rng, 701, 3, 381);
}

TEST(Gemm, ANarrowResultTooLargeToSumAtOnce) {
  Rng rng(7);
  constexpr int64_t kM = 256, kN = 8200;
  const Guarded a(rng, kM, 2, DType::kBF16), c(kM, kN, DType::kBF16);
  for (const bool transposed : {false, true}) {
    const Guarded b(rng, transposed ? kN : 2, transposed ? 2 : kN, DType::kBF16);
    gemm(a, b, c, {.transpose_b = transposed});
    EXPECT_TRUE(c.is([&](int64_t i, int64_t j) {
      return a(i, 0) * (transposed ? b(j, 0) : b(0, j)) +
             a(i, 1) * (transposed ? b(j, 1) : b(1, j));
    }));
  }
}

TEST(Gemm, TheSameBitsWithAnyNumberOfThreads) {
  Rng rng(7);
  const Guarded a(rng, 100, 500), b(rng, 500, 200), one(100, 200), five(100, 200);
  for (const auto& [threads, c] : {std::pair{1, &one}, {5, &five}}) {
    set_thread_count(threads);
    blocked_gemm(a, b, *c, {});
  }
  set_thread_count(0);
  for (int64_t i = 0; i < int64_t{100} * 200; ++i)
    ASSERT_EQ(one(i / 200, i % 200), five(i / 200, i % 200));
}

TEST(Gemm, ANarrowOperandTooLargeToWidenAtOnce) {
  Rng rng(7);
  constexpr int64_t kRows = 4100, kCols = 801;
  const Guarded b(rng, kRows, kCols, DType::kF16, 0.02F);
  const Guarded x(rng, 2, kCols), y(2, kRows), dx(2, kCols);
  gemm(x, b, y, {.transpose_b = true});
  EXPECT_TRUE(y.is([&](int64_t i, int64_t n) {
    return sum(kCols, [&](int64_t k) { return x(i, k) * b(n, k); });
  }));
  gemm(y, b, dx, {});
  EXPECT_TRUE(dx.is([&](int64_t i, int64_t k) {
    return sum(kRows, [&](int64_t n) { return y(i, n) * b(n, k); });
  }));
}

TEST_P(Products, Matvec) {
  for (const int64_t k : kWidths) {
    for (const DType weights : kFloatTypes) {
      // 301 rows of 130 are shared among threads.
      for (const auto& [tokens, rows, ends] : {std::tuple{1, 1, DType::kF32},
                                               {1, 9, DType::kBF16},
                                               {1, 301, DType::kF32},
                                               {2, 9, DType::kBF16},
                                               {9, 31, DType::kF32}}) {
        const Guarded x(rng, tokens, k, ends), w(rng, rows, k, weights), y(tokens, rows, ends);
        matvec(x, w, y);
        EXPECT_TRUE(
            y.is([&](int64_t t,
                     int64_t n) { return sum(k, [&](int64_t i) { return x(t, i) * w(n, i); }); },
                 10));
      }
    }
  }
}

using Table = std::vector<std::vector<double>>;

struct PlainAttention {
  PlainAttention(const Guarded& q, const Guarded& k, const Guarded& v, const Guarded& dy,
                 int64_t dim, const std::vector<int32_t>& positions, int64_t window)
      : y(q->rows, std::vector<double>(q->cols)), dq(y), dk(y), dv(y) {
    const double scale = 1 / std::sqrt(dim);
    std::vector<int64_t> path;
    for (int64_t i = 0; i < q->rows; ++i) {
      path.resize(positions[i]);
      path.push_back(i);
      const int64_t keys = window == 0 ? std::ssize(path) : std::min(std::ssize(path), window);
      const std::span<const int64_t> seen = std::span(path).last(keys);
      for (int64_t at = 0; at < q->cols; at += dim) {
        const int64_t shared = at / dim / (q->cols / k->cols) * dim;
        std::vector<double> e, dp;
        for (const int64_t j : seen) {
          e.push_back(std::exp(
              scale * sum(dim, [&](int64_t c) { return q(i, at + c) * k(j, shared + c); })));
          dp.push_back(sum(dim, [&](int64_t c) { return dy(i, at + c) * v(j, shared + c); }));
        }
        const double total = sum(keys, [&](int64_t n) { return e[n]; });
        const double along = sum(keys, [&](int64_t n) { return e[n] / total * dp[n]; });
        for (int64_t n = 0; n < keys; ++n) {
          const double p = e[n] / total, ds = p * (dp[n] - along) * scale;
          for (int64_t c = 0, j = seen[n]; c < dim; ++c) {
            y[i][at + c] += p * v(j, shared + c);
            dq[i][at + c] += ds * k(j, shared + c);
            dk[j][shared + c] += ds * q(i, at + c);
            dv[j][shared + c] += p * dy(i, at + c);
          }
        }
      }
    }
  }
  Table y, dq, dk, dv;
};

auto entries(const Table& table, int64_t first_row = 0) {
  return [&table, first_row](int64_t r, int64_t c) { return table[first_row + r][c]; };
}

TEST_P(Products, GroupedAttention) {
  const std::array<int64_t, 3> sizes[] = {{1, 2, 0},    {5, 6, 0},    {32, 32, 0},  {33, 10, 0},
                                          {71, 40, 0},  {101, 70, 0}, {5, 6, 1},    {33, 10, 7},
                                          {33, 10, 40}, {150, 6, 33}, {211, 70, 65}};
  for (const auto& [seq, dim, window] : sizes) {
    const DType dtype = seq == 33 ? DType::kBF16 : DType::kF32;
    // The last row has three more branches. With few rows, each query head is a task of its own.
    std::vector<int32_t> positions = positions_of((dim == 6 ? 5 : 2) * seq, seq);
    for (const int64_t from : {seq / 3, seq / 2 + 1, seq / 7}) {
      std::ranges::copy(positions_of(seq - from, seq, from), std::back_inserter(positions));
    }
    const int64_t rows = std::ssize(positions);
    const Guarded q(rng, rows, 6 * dim, dtype), dy(rng, rows, 6 * dim, dtype);
    const Guarded k(rng, rows, 2 * dim, dtype), v(rng, rows, 2 * dim, dtype);
    const Guarded y(rows, 6 * dim, dtype), dq(rows, 6 * dim, dtype);
    const Guarded dk(rows, 2 * dim, dtype), dv(rows, 2 * dim, dtype);
    const PlainAttention want(q, k, v, dy, dim, positions, window);
    const AttentionInputs in{q, k, v, dim, window, positions.data(), seq};
    attention(in, y);
    EXPECT_TRUE(y.is(entries(want.y)));
    attention_grad(in, dy, dq, dk, dv);
    EXPECT_TRUE(dq.is(entries(want.dq), 5));
    EXPECT_TRUE(dk.is(entries(want.dk), 5));
    EXPECT_TRUE(dv.is(entries(want.dv), 5));
  }
}

TEST_P(Products, CachedAttention) {
  const std::array<int64_t, 3> sizes[] = {{1, 2, 0}, {6, 7, 0}, {65, 32, 0}, {131, 18, 0},
                                          {6, 7, 1}, {6, 7, 9}, {65, 32, 7}, {201, 6, 131}};
  for (const auto& [seq, dim, window] : sizes) {
    for (const DType dtype : {DType::kF32, DType::kF16}) {
      const Guarded q(rng, seq, 6 * dim, seq == 65 ? DType::kBF16 : DType::kF32);
      const Guarded k(rng, seq, 2 * dim, dtype), v(rng, seq, 2 * dim, dtype);
      const PlainAttention want(q, k, v, q, dim, positions_of(seq, seq), window);
      const int64_t capacity = seq + 2;  // The free slots hold NaN.
      Guarded cache(4 * capacity, dim, dtype);
      for (int64_t i = 0; i < 4 * seq * dim; ++i) {
        const int64_t head = i / dim / seq, t = i / dim % seq, c = i % dim;
        cache.set(head * capacity + t, c,
                  static_cast<float>((head < 2 ? k : v)(t, head % 2 * dim + c)));
      }
      for (const int64_t count : {int64_t{1}, seq / 2 + 1, seq}) {
        const Guarded y(count, 6 * dim);
        cached_attention(q->row_range(seq - count, count), cache, capacity, seq - count, window, y);
        EXPECT_TRUE(y.is(entries(want.y, seq - count)));
      }
      const Guarded y(1, 6 * dim);
      decode_attention(q->row_range(seq - 1, 1), cache, capacity, seq - 1, window, y);
      EXPECT_TRUE(y.is(entries(want.y, seq - 1)));
    }
  }
}

TEST_P(Products, SoftmaxOfScores) {
  constexpr int64_t kSeq = 48, kGroup = 3, kRows = 2 * kSeq * kGroup;
  const Guarded scores(rng, kRows, kSeq, DType::kF16, 3), dp(rng, kRows, kSeq);
  const Guarded p(kRows, kSeq), ds(kRows, kSeq);
  for (const int64_t window : {0, 1, 19}) {
    causal_softmax(scores, kGroup, positions_of(kSeq, kSeq).data(), window, p);
    EXPECT_TRUE(p.is([&](int64_t r, int64_t c) {
      const int64_t own = r / kGroup % kSeq, keys = std::min(own + 1, window == 0 ? kSeq : window);
      if (c > own || c <= own - keys) return 0.0;
      return 1 / sum(keys, [&](int64_t j) { return std::exp(scores(r, own - j) - scores(r, c)); });
    }));
  }
  softmax_grad(p, dp, ds);
  EXPECT_TRUE(ds.is([&](int64_t r, int64_t c) {
    return p(r, c) * (dp(r, c) - sum(kSeq, [&](int64_t j) { return p(r, j) * dp(r, j); }));
  }));
}

}  // namespace
}  // namespace propane::kernels
