#include "kernels/int8.h"

#include <algorithm>

#include "base/int8_layout.h"
#include "kernels/harness.h"

namespace propane::kernels {
namespace {

class Int8 : public OnEachTarget {};
INSTANTIATE_TEST_SUITE_P(Targets, Int8, OnEachTarget::all_and_vnni());

// What each value becomes. A block's scale is exact for activations, and for weights a whole number
// of 255ths of the row's.
std::vector<double> rounded(const Guarded& m, bool is_weight) {
  std::vector<double> values;
  for (int64_t r = 0; r < m->rows; ++r) {
    const auto scale_of = [&](int64_t begin, int64_t end) {
      double peak = 0;
      for (int64_t c = begin; c < end; ++c) peak = std::max(peak, std::abs(m(r, c)));
      return static_cast<float>(peak) / 127;
    };
    const float whole = scale_of(0, m->cols);
    for (int64_t first = 0; first < m->cols; first += 32) {
      const int64_t end = std::min<int64_t>(first + 32, m->cols);
      float scale = scale_of(first, end);
      if (is_weight && scale > 0) scale = whole / 255 * std::ceil(255 * (scale / whole));
      for (int64_t c = first; c < end; ++c) {
        const auto value = static_cast<float>(m(r, c));
        values.push_back(scale == 0 ? 0 : double{scale} * std::nearbyint(value * (1 / scale)));
      }
    }
  }
  return values;
}

struct Quantized {
  explicit Quantized(const Matrix& w)
      : memory(int8_layout::size_bytes(w.rows, w.cols)), matrix{memory.data(), w.rows, w.cols} {
    const int64_t half = w.rows / 2;  // Weights come in pieces, which need not be whole panels.
    quantize_rows(w.row_range(half, w.rows - half), matrix, half);
    quantize_rows(w.row_range(0, half), matrix, 0);
  }

  std::vector<std::byte> memory;
  Int8Matrix matrix;
};

testing::AssertionResult multiplies(const Guarded& x, const Guarded& w, double size) {
  const int64_t k = x->cols;
  const Guarded y(x->rows, w->rows, x->dtype);
  multiply_int8(x, Quantized(w).matrix, y);
  const std::vector<double> a = rounded(x, false), b = rounded(w, true);
  return y.is(
      [&](int64_t t, int64_t n) {
        return sum(k, [&](int64_t i) { return a[t * k + i] * b[n * k + i]; });
      },
      size);
}

TEST_P(Int8, MultipliesAsAPlainLoopOnTheRoundedValues) {
  for (const int64_t k : kWidths) {
    for (const auto& [tokens, rows] : {std::pair{1, 1}, {1, 301}, {7, 45}, {139, 17}}) {
      const DType dtype = tokens == 7 ? DType::kBF16 : DType::kF32;
      EXPECT_TRUE(multiplies({rng, tokens, k, dtype}, {rng, rows, k}, 10)) << "k = " << k;
    }
  }
}

// Sums of pairs in 16 bits would saturate here, if either side were made unsigned by a bias.
TEST_P(Int8, TakesTheLargestValuesOfEitherSign) {
  Guarded x(7, 64), w(3, 64);
  for (int64_t c = 0; c < 64; ++c) {
    for (int64_t r = 0; r < 7; ++r) x.set(r, c, r % 2 == 0 ? 1 : -1);
    for (int64_t r = 0; r < 3; ++r) w.set(r, c, static_cast<float>(r - 1));
  }
  EXPECT_TRUE(multiplies(x, w, 64));
}

TEST_P(Int8, KeepsAnOutlierToItsBlockAndShowsWhatIsNotFinite) {
  Guarded x(rng, 3, 96), w(rng, 1, 96);
  for (int64_t c = 0; c < 32; ++c) w.set(0, c, 0);
  x.set(0, 5, 1e6);
  x.set(1, 40, NAN);
  x.set(2, 95, INFINITY);
  const Guarded y(3, 1);
  multiply_int8(x, Quantized(w).matrix, y);
  EXPECT_NEAR(y(0, 0), sum(96, [&](int64_t i) { return x(0, i) * w(0, i); }), 0.3);
  EXPECT_TRUE(std::isnan(y(1, 0)) && std::isnan(y(2, 0)));
}

TEST_P(Int8, EmbedsTheRoundedRows) {
  const int32_t ids[] = {36, 0, 16, 36};
  for (const int64_t k : kWidths) {
    const Guarded table(rng, 37, k), y(4, k);
    embed_int8(Quantized(table).matrix, ids, y);
    const std::vector<double> want = rounded(table, true);
    EXPECT_TRUE(y.is([&](int64_t r, int64_t c) { return want[ids[r] * k + c]; }));
  }
}

}  // namespace
}  // namespace propane::kernels
