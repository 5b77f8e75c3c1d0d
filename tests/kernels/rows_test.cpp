// The kernels that work row by row, against plain loops.
#include "base/parallel.h"
#include "kernels/column_loss.h"
#include "kernels/convert.h"
#include "kernels/cross_entropy.h"
#include "kernels/dropout.h"
#include "kernels/elementwise.h"
#include "kernels/embedding.h"
#include "kernels/harness.h"
#include "kernels/norm.h"
#include "kernels/optimizer.h"
#include "kernels/rope.h"
#include "kernels/short_conv.h"

namespace propane::kernels {
namespace {

class Rows : public OnEachTarget {
 protected:
  static void each_case(const std::function<void(int64_t, DType)>& body) {
    for (const int64_t width : kWidths) {
      for (const DType dtype : kFloatTypes) body(width, dtype);
    }
  }
};
INSTANTIATE_TEST_SUITE_P(Targets, Rows, OnEachTarget::all());

TEST_P(Rows, Convert) {
  each_case([&](int64_t n, DType dtype) {
    const Guarded x(rng, 70, n), y(70, n, dtype), back(70, n), turned(n, 70, dtype);
    convert(x, y, 3);
    EXPECT_TRUE(y.is([&](int64_t r, int64_t c) { return 3 * x(r, c); }));
    convert(y, back);
    convert(x, back, 2, Write::kAdd);
    EXPECT_TRUE(back.is([&](int64_t r, int64_t c) { return y(r, c) + 2 * x(r, c); }));
    transpose(x, turned, 3);
    EXPECT_TRUE(turned.is([&](int64_t r, int64_t c) { return 3 * x(c, r); }));
    fill_zero(y);
    EXPECT_TRUE(y.is([](int64_t, int64_t) { return 0; }, 0));
  });
}

TEST_P(Rows, Bf16RoundsTiesToEven) {
  Guarded x(1, 2);
  const Guarded y(1, 2, DType::kBF16);
  x.set(0, 0, 257);
  x.set(0, 1, -259);
  convert(x, y);
  EXPECT_EQ(y(0, 0), 256);
  EXPECT_EQ(y(0, 1), -260);
}

TEST_P(Rows, AddMultiplyAndSwiGlu) {
  each_case([&](int64_t n, DType dtype) {
    Guarded a(rng, 3, n, dtype, 4);
    a.set(0, 0, -200);
    a.set(1, 0, 200);
    const Guarded b(rng, 3, n), dy(rng, 3, n, dtype), y(3, n, dtype), da(3, n), db(3, n);
    const auto silu = [](double x) { return x / (1 + std::exp(-x)); };
    add(a, b, y);
    EXPECT_TRUE(y.is([&](int64_t r, int64_t c) { return a(r, c) + b(r, c); }));
    multiply(a, b, y);
    EXPECT_TRUE(y.is([&](int64_t r, int64_t c) { return a(r, c) * b(r, c); }));
    convert(b, db);
    multiply(a, db, db);
    EXPECT_TRUE(db.is([&](int64_t r, int64_t c) { return a(r, c) * b(r, c); }));
    swiglu(a, b, y);
    EXPECT_TRUE(y.is([&](int64_t r, int64_t c) { return silu(a(r, c)) * b(r, c); }));
    swiglu_grad(a, b, dy, da, db);
    EXPECT_TRUE(db.is([&](int64_t r, int64_t c) { return silu(a(r, c)) * dy(r, c); }));
    EXPECT_TRUE(da.is(
        [&](int64_t r, int64_t c) {
          return (silu(a(r, c) + 1e-5) - silu(a(r, c) - 1e-5)) / 2e-5 * b(r, c) * dy(r, c);
        },
        4));
  });
}

TEST_P(Rows, Activations) {
  each_case([&](int64_t n, DType dtype) {
    Guarded x(rng, 3, n, dtype, 3);
    x.set(0, 0, -3000);
    x.set(1, 0, 200);
    const Guarded dy(rng, 3, n), y(3, n, dtype), dx(3, n);
    const auto expect = [&](double (*plain)(double)) {
      EXPECT_TRUE(y.is([&](int64_t r, int64_t c) { return plain(x(r, c)); }));
      EXPECT_TRUE(dx.is([&](int64_t r, int64_t c) {
        return (plain(x(r, c) + 1e-6) - plain(x(r, c) - 1e-6)) / 2e-6 * dy(r, c);
      }));
    };
    relu_squared(x, y);
    relu_squared_grad(x, dy, dx);
    expect([](double v) { return v > 0 ? v * v : 0; });

    x.set(1, 0, 3000);
    gelu(x, false, y);
    gelu_grad(x, false, dy, dx);
    expect([](double v) {
      return v / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (v + 0.044715 * v * v * v)));
    });
    gelu(x, true, y);
    gelu_grad(x, true, dy, dx);
    expect([](double v) { return v / 2 * std::erfc(-v / std::numbers::sqrt2); });
  });
}

TEST(Dropout, AMaskFollowsFromTheSeedAndTheTokensBefore) {
  constexpr int64_t kChannels = 4000;
  const auto draw = [](uint64_t seed, std::vector<int32_t> ids, std::vector<int32_t> positions) {
    std::vector<float> all(ids.size() * kChannels);
    dropout_mask(seed, 0.2F, ids.data(), positions.data(), Matrix::of(all, std::ssize(ids)));
    std::vector<std::vector<float>> rows;
    for (auto at = all.begin(); at != all.end(); at += kChannels)
      rows.emplace_back(at, at + kChannels);
    return rows;
  };
  // The sequences 7 7 7 and 7 8 7, apart and then with their first token shared.
  const auto apart = draw(1, {7, 7, 7, 7, 8, 7}, {0, 1, 2, 0, 1, 2});
  EXPECT_EQ(draw(1, {7, 8, 7, 7, 7}, {0, 1, 2, 1, 2}),
            (std::vector{apart[0], apart[4], apart[5], apart[1], apart[2]}));
  EXPECT_NEAR(std::ranges::count(apart[2], 0.0F), 0.2 * kChannels, 100);
  EXPECT_NEAR(std::ranges::count(apart[2], 1.25F), 0.8 * kChannels, 100);
  for (const auto& other : {apart[1], apart[5], draw(2, {7, 7, 7}, {0, 1, 2})[2]}) {
    int both = 0;
    for (int64_t c = 0; c < kChannels; ++c) both += apart[2][c] + other[c] == 0 ? 1 : 0;
    EXPECT_NEAR(both, 0.04 * kChannels, 50);  // They are independent.
  }
}

TEST_P(Rows, CenterBiasAndSum) {
  each_case([&](int64_t n, DType dtype) {
    const Guarded x(rng, 5, n, dtype), bias(rng, 1, n), y(5, n, dtype), total(1, n);
    center(x, y);
    EXPECT_TRUE(y.is([&](int64_t r, int64_t c) {
      return x(r, c) - sum(n, [&](int64_t i) { return x(r, i); }) / static_cast<double>(n);
    }));
    add(x, bias, y);
    EXPECT_TRUE(y.is([&](int64_t r, int64_t c) { return x(r, c) + bias(0, c); }));
    sum_rows(x, total, Write::kAssign);
    EXPECT_TRUE(
        total.is([&](int64_t, int64_t c) { return sum(5, [&](int64_t r) { return x(r, c); }); }));
  });
}

TEST_P(Rows, RmsNormOfGroups) {
  each_case([&](int64_t n, DType dtype) {
    constexpr int64_t kRows = 19, kGroups = 3;
    const Guarded x(rng, kRows, kGroups * n, dtype), dy(rng, kRows, kGroups * n), gain(rng, 1, n);
    const Guarded y(kRows, kGroups * n, dtype), dx(kRows, kGroups * n), d_gain(1, n);
    const auto mean = [&](int64_t c, const auto& term) {
      return sum(n, [&](int64_t i) { return term(c / n * n + i); }) / static_cast<double>(n);
    };
    const auto rms = [&](int64_t r, int64_t c) {
      return std::sqrt(mean(c, [&](int64_t i) { return x(r, i) * x(r, i); }) + 0.25);
    };
    rms_norm(x, gain, 0.25F, y);
    EXPECT_TRUE(y.is([&](int64_t r, int64_t c) { return x(r, c) / rms(r, c) * gain(0, c % n); }));
    rms_norm_grad(x, gain, 0.25F, dy, dx, d_gain, Write::kAssign);
    rms_norm_grad(x, gain, 0.25F, dy, dx, d_gain, Write::kAdd);
    EXPECT_TRUE(dx.is(
        [&](int64_t r, int64_t c) {
          const double along =
              mean(c, [&](int64_t i) { return dy(r, i) * gain(0, i % n) * x(r, i); });
          return dy(r, c) * gain(0, c % n) / rms(r, c) - x(r, c) * along / std::pow(rms(r, c), 3);
        },
        4));
    EXPECT_TRUE(d_gain.is(
        [&](int64_t, int64_t c) {
          return 2 * sum(kRows * kGroups, [&](int64_t i) {
                   const int64_t r = i / kGroups, col = i % kGroups * n + c;
                   return dy(r, col) * x(r, col) / rms(r, col);
                 });
        },
        20));
  });
}

TEST_P(Rows, ShortConv) {
  each_case([&](int64_t n, DType dtype) {
    // The runs are longer and shorter than the filter.
    for (const auto& sizes : {std::pair<int64_t, int64_t>{3, 7}, {4, 2}, {3, 1}, {1, 5}}) {
      const int64_t taps = sizes.first, seq = sizes.second, rows = 3 * seq;
      const Guarded x(rng, rows, n, dtype), dy(rng, rows, n, dtype), w(rng, taps, n);
      const Guarded history(rng, taps - 1, n), y(rows, n, dtype), dx(rows, n, dtype), dw(taps, n);
      const auto input = [&](int64_t t, int64_t k, int64_t c, bool remembers) {
        const int64_t back = taps - 1 - k;
        if (back <= t % seq) return x(t - back, c);
        return remembers && t < seq ? history(taps - 1 + t - back, c) : 0;
      };
      for (const bool remembers : {false, true}) {
        std::vector<int32_t> positions = positions_of(rows, seq);
        for (int64_t t = 0; remembers && t < seq; ++t) positions[t] += 9;
        short_conv(x, w, positions.data(), history, y);
        EXPECT_TRUE(y.is([&](int64_t t, int64_t c) {
          return sum(taps, [&](int64_t k) { return w(k, c) * input(t, k, c, remembers); });
        }));
      }
      short_conv_grad(x, w, positions_of(rows, seq).data(), dy, dx, dw, Write::kAssign);
      short_conv_grad(x, w, positions_of(rows, seq).data(), dy, dx, dw, Write::kAdd);
      EXPECT_TRUE(dx.is([&](int64_t t, int64_t c) {
        return sum(std::min(taps, seq - t % seq),
                   [&](int64_t ahead) { return w(taps - 1 - ahead, c) * dy(t + ahead, c); });
      }));
      EXPECT_TRUE(dw.is(
          [&](int64_t k, int64_t c) {
            return 2 * sum(rows, [&](int64_t t) { return dy(t, c) * input(t, k, c, false); });
          },
          10));
    }
  });
}

TEST_P(Rows, ShortConvIsTheSameOnAnyNumberOfThreads) {
  const Guarded x(rng, 300, 70), dy(rng, 300, 70), w(rng, 3, 70), dx(300, 70), one(3, 70),
      five(3, 70);
  for (const auto& [threads, dw] : {std::pair{1, &one}, {5, &five}}) {
    set_thread_count(threads);
    short_conv_grad(x, w, positions_of(300, 100).data(), dy, dx, *dw, Write::kAssign);
  }
  set_thread_count(0);
  for (int64_t i = 0; i < 210; ++i) ASSERT_EQ(one(i / 70, i % 70), five(i / 70, i % 70));
}

TEST_P(Rows, Rope) {
  each_case([&](int64_t pairs, DType dtype) {
    std::vector<float> frequencies(pairs);
    for (int64_t i = 0; i < pairs; ++i) frequencies[i] = 1 / static_cast<float>(i + 1);
    const RopeTable table(frequencies, 8);
    const Guarded x(rng, 10, 4 * pairs, dtype), y(10, 4 * pairs, dtype);
    for (const bool inverse : {false, true}) {
      table.rotate(x, positions_of(10, 5, 3).data(), inverse, y);
      EXPECT_TRUE(y.is([&](int64_t r, int64_t c) {
        const double angle =
            (inverse ? -1.0 : 1.0) * static_cast<double>(3 + r % 5) * frequencies[c % pairs];
        const double partner = c / pairs % 2 == 0 ? -x(r, c + pairs) : x(r, c - pairs);
        return x(r, c) * std::cos(angle) + partner * std::sin(angle);
      }));
    }
  });
}

TEST_P(Rows, CrossEntropy) {
  each_case([&](int64_t n, DType dtype) {
    Guarded logits(rng, 3, n, dtype, 3);
    for (int64_t c = 0; c < n; ++c) logits.set(2, c, static_cast<float>(logits(2, c)) - 100);
    const int32_t targets[] = {0, -1, static_cast<int32_t>(n - 1)};
    const Guarded losses(1, 3), log_sums(1, 3), d_logits(3, n, dtype);
    const auto log_sum = [&](int64_t r) {
      return std::log(sum(n, [&](int64_t c) { return std::exp(logits(r, c)); }));
    };
    float hits[3];
    cross_entropy(logits, targets, static_cast<float*>(losses->data),
                  static_cast<float*>(log_sums->data), hits);
    EXPECT_TRUE(losses.is(
        [&](int64_t, int64_t r) { return r == 1 ? 0 : log_sum(r) - logits(r, targets[r]); }, 5));
    const float weights[] = {2, 1, -0.5F};
    convert(logits, d_logits);
    cross_entropy_grad(d_logits, targets, static_cast<float*>(log_sums->data), weights, d_logits);
    EXPECT_TRUE(d_logits.is(
        [&](int64_t r, int64_t c) {
          return r == 1 ? 0
                        : weights[r] *
                              (std::exp(logits(r, c) - log_sum(r)) - (c == targets[r] ? 1 : 0));
        },
        5));
  });
}

TEST_P(Rows, CrossEntropyOfColumnsInTiles) {
  constexpr int64_t kWords = 333, kCut = 290;
  for (const int64_t n : kWidths) {
    Guarded logits(rng, kWords, n, DType::kF16, 4);
    for (int64_t w = 0; w < kWords; ++w) logits.set(w, 0, static_cast<float>(logits(w, 0)) - 100);
    std::vector<int32_t> targets(n);
    for (int64_t t = 0; t < n; ++t) targets[t] = t == 2 ? -1 : (kCut - 1 + 37 * t) % kWords;
    const Guarded losses(1, n), log_sums(1, n), d_logits(kWords, n, DType::kF16);
    auto* sums = static_cast<float*>(log_sums->data);
    std::vector<float> hits(n);
    ColumnLoss loss(n);
    for (int again = 0; again < 2; ++again) {
      loss.add(logits->row_range(0, kCut), 0, targets.data());
      loss.add(logits->row_range(kCut, kWords - kCut), kCut, targets.data());
    }
    loss.finish(targets.data(), static_cast<float*>(losses->data), sums, hits.data());
    std::vector<double> want(n);
    for (int64_t t = 0; t < n; ++t) {
      want[t] = std::log(sum(kWords, [&](int64_t w) { return std::exp(logits(w, t)); }));
    }
    EXPECT_TRUE(losses.is(
        [&](int64_t, int64_t t) { return t == 2 ? 0 : want[t] - logits(targets[t], t); }, 5));
    std::vector<float> weights(n);
    for (int64_t t = 0; t < n; ++t) weights[t] = 1 - 0.5F * static_cast<float>(t % 4);
    for (const auto& [first, count] : {std::pair{int64_t{0}, kCut}, {kCut, kWords - kCut}}) {
      column_loss_grad(logits->row_range(first, count), first, targets.data(), sums, weights.data(),
                       2, d_logits->row_range(first, count));
    }
    EXPECT_TRUE(d_logits.is(
        [&](int64_t w, int64_t t) {
          return t == 2 ? 0
                        : 2 * weights[t] *
                              (std::exp(logits(w, t) - want[t]) - (w == targets[t] ? 1 : 0));
        },
        5));

    logits.set(7, 0, INFINITY);
    loss.add(logits, 0, targets.data());
    loss.finish(targets.data(), static_cast<float*>(losses->data), sums, hits.data());
    EXPECT_FALSE(std::isfinite(losses(0, 0)));
  }
}

TEST_P(Rows, ALogitThatIsNotFiniteShowsInTheLoss) {
  for (const float bad : {NAN, INFINITY}) {
    Guarded logits(rng, 1, 40);
    logits.set(0, 21, bad);
    const int32_t target = 2;
    float loss = 0, log_sum = 0, hit = 0;
    cross_entropy(logits, &target, &loss, &log_sum, &hit);
    EXPECT_FALSE(std::isfinite(loss));
  }
}

// Whole numbers make many ties, as fp16 does among large logits.
TEST_P(Rows, AHitIsTheFirstOfTheLargestLogits) {
  constexpr int64_t kWords = 777, kCut = 290;
  for (const int64_t n : kWidths) {
    Guarded rows(rng, n, kWords), columns(kWords, n, DType::kF16);
    std::vector<int32_t> targets(n);
    std::vector<float> want(n), hits(n), unused(n);
    for (int64_t t = 0; t < n; ++t) {
      int32_t first = 0, last = 0;
      for (int32_t w = 0; w < kWords; ++w) {
        const auto logit = static_cast<float>(std::min(std::floor(rows(t, w)), 2.0));
        rows.set(t, w, logit);
        columns.set(w, t, logit);
        if (logit > rows(t, first)) first = w;
        if (logit == rows(t, first)) last = w;
      }
      targets[t] = std::array{first, last, first, -1, (first + 1) % int32_t{kWords}}[t % 5];
      want[t] = targets[t] == first ? 1 : 0;
    }
    cross_entropy(rows, targets.data(), unused.data(), unused.data(), hits.data());
    EXPECT_EQ(hits, want);
    ColumnLoss loss(n);
    loss.add(columns->row_range(0, kCut), 0, targets.data());
    loss.add(columns->row_range(kCut, kWords - kCut), kCut, targets.data());
    std::ranges::fill(hits, 2.0F);
    loss.finish(targets.data(), unused.data(), unused.data(), hits.data());
    EXPECT_EQ(hits, want);
  }
}

TEST_P(Rows, EmbeddingWithARepeatedId) {
  each_case([&](int64_t n, DType dtype) {
    const int32_t ids[] = {4, 0, 4};
    const Guarded table(rng, 5, n), y(3, n, dtype), d_table(5, n);
    embed(table, ids, y);
    EXPECT_TRUE(y.is([&](int64_t r, int64_t c) { return table(ids[r], c); }));
    fill_zero(d_table);
    embed_grad(ids, y, d_table);
    EXPECT_TRUE(d_table.is([&](int64_t r, int64_t c) {
      return sum(3, [&](int64_t t) { return ids[t] == r ? y(t, c) : 0; });
    }));
  });
}

TEST_P(Rows, AdamW) {
  each_case([&](int64_t n, DType dtype) {
    const int64_t size = 2 * n;
    const Guarded w(rng, 1, size), g(rng, 1, size), m(rng, 1, size), copy(2, n, dtype);
    Guarded v(1, size);
    std::vector<double> want_w, want_m, want_v;
    double largest = 0;
    for (int64_t i = 0; i < size; ++i) {
      v.set(0, i, static_cast<float>(0.1 + rng.uniform()));
      want_m.push_back(0.9 * m(0, i) + 0.1 * 0.5 * g(0, i));
      want_v.push_back(0.95 * v(0, i) + 0.05 * std::pow(0.5 * g(0, i), 2));
      const double spread = std::sqrt(want_v[i] / (1 - std::pow(0.95, 3))) + 0.01;
      want_w.push_back(w(0, i) * (1 - 0.1 * 0.2) -
                       0.1 * want_m[i] / (1 - std::pow(0.9, 3)) / spread);
      largest = std::max(largest, std::abs(want_w[i]));
    }
    const auto data = [](const Guarded& x) { return static_cast<float*>(x->data); };
    const Norms norms = adamw({0.5F, 0.1F, 0.2F, 0.9F, 0.95F, 0.01F, 3},
                              {data(w), data(g), data(m), data(v), copy, 16, true});
    EXPECT_NEAR(norms.largest, largest, 1e-5);
    EXPECT_TRUE(w.is([&](int64_t, int64_t i) { return want_w[i]; }));
    EXPECT_TRUE(m.is([&](int64_t, int64_t i) { return want_m[i]; }));
    EXPECT_TRUE(v.is([&](int64_t, int64_t i) { return want_v[i]; }));
    EXPECT_TRUE(copy.is([&](int64_t r, int64_t c) { return 16 * w(0, r * n + c); }));
  });
}

TEST_P(Rows, SumOfSquaresIsTheSameOnAnyNumberOfThreads) {
  std::vector<float> values(50001);
  for (float& value : values) value = rng.normal();
  set_thread_count(3);
  const double found = sum_of_squares(values);
  set_thread_count(1);
  EXPECT_EQ(sum_of_squares(values), found);
  set_thread_count(0);
  EXPECT_NEAR(found, sum(50001, [&](int64_t i) { return std::pow(values[i], 2); }), 0.05);
  values[777] = NAN;
  EXPECT_TRUE(std::isnan(sum_of_squares(values)));
}

TEST_P(Rows, NormsOfRows) {
  constexpr int64_t kRows = 700, kCols = 37;
  const Guarded m(rng, kRows, kCols);
  double largest = 0, longest = 0, row_sum = 0, column_sum = 0;
  for (int64_t r = 0; r < kRows; ++r) {
    double peak = 0;
    for (int64_t c = 0; c < kCols; ++c) peak = std::max<double>(peak, std::abs(m(r, c)));
    largest = std::max(largest, peak);
    column_sum += peak;
    longest = std::max(longest, sum(kCols, [&](int64_t c) { return m(r, c) * m(r, c); }));
    row_sum = std::max(row_sum, sum(kCols, [&](int64_t c) { return std::abs(m(r, c)); }));
  }
  const Norms norms = norms_of(m);
  EXPECT_EQ(norms.largest, largest);
  EXPECT_NEAR(norms.longest_row, std::sqrt(longest), 1e-4);
  EXPECT_NEAR(norms.row_sum, row_sum, 1e-4);
  EXPECT_NEAR(norms.column_sum, column_sum, 1e-2);
}

}  // namespace
}  // namespace propane::kernels
