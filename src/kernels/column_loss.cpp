#include "kernels/column_loss.h"

#include <cmath>

#include "kernels/rows.h"
#include "kernels/scratch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/column_loss.cpp"
#include <hwy/foreach_target.h>
// This must follow foreach_target.h.
#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace propane::kernels::HWY_NAMESPACE {

void fold_rows(const Matrix& tile, int64_t first_word, float* largest, float* words, float* sums) {
  constexpr int64_t kRows = 16;  // They stay in the L1 cache for their second reading.
  const Row mosts(largest), leaders(words), totals(sums);
  for (int64_t first = 0; first < tile.rows; first += kRows) {
    const Row logits(tile, first);
    const int64_t end = std::min(kRows, tile.rows - first) * tile.stride, stride = tile.stride;
    each_vector(tile.cols, [&](int64_t i, int64_t n) HWY_ATTR {
      const V before = mosts.load(i, n);
      V most = before;
      for (int64_t at = 0; at < end; at += stride) most = hn::Max(most, logits.load(at + i, n));
      if (const auto rose = hn::Gt(most, before); !hn::AllFalse(kD, rose)) {
        V leader = leaders.load(i, n);
        for (int64_t r = std::min(kRows, tile.rows - first) - 1; r >= 0; --r) {
          leader = hn::IfThenElse(hn::And(rose, hn::Eq(logits.load(r * stride + i, n), most)),
                                  splat(static_cast<float>(first_word + first + r)), leader);
        }
        leaders.store(leader, i, n);
      }
      V sum = hn::Mul(totals.load(i, n), exp_of(hn::Sub(before, most)));
      for (int64_t at = 0; at < end; at += stride) {
        const V x = logits.load(at + i, n);
        // exp_of would hide a logit that is not finite.
        sum = hn::Add(sum, hn::MulAdd(x, splat(0), exp_of(hn::Sub(x, most))));
      }
      mosts.store(most, i, n);
      totals.store(sum, i, n);
    });
  }
}

void soften_row(const Matrix& tile, int64_t r, const float* log_sums, const float* seeds,
                const Matrix& d_tile) {
  const Row in(tile, r), out(d_tile, r), shifts(log_sums), factors(seeds);
  each_vector(tile.cols, [&](int64_t i, int64_t n) HWY_ATTR {
    const V p = exp_of(hn::Sub(in.load(i, n), shifts.load(i, n))), factor = factors.load(i, n);
    out.store(hn::IfThenZeroElse(hn::Eq(factor, splat(0)), hn::Mul(p, factor)), i, n);
  });
}

float read_one(const Matrix& m, int64_t r, int64_t c) { return hn::GetLane(Row(m, r).load(c, 1)); }

void write_one(const Matrix& m, int64_t r, int64_t c, float value) {
  Row(m, r).store(splat(value), c, 1);
}

}  // namespace propane::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace propane::kernels {

HWY_EXPORT(fold_rows);
HWY_EXPORT(soften_row);
HWY_EXPORT(read_one);
HWY_EXPORT(write_one);

namespace {

constexpr int64_t kParts = 16;  // It is fixed, so the loss does not depend on the thread count.

// Calls body(row, token) for each target that is in the tile.
template <class Body>
void for_each_target(const Matrix& tile, int64_t first_word, const int32_t* targets,
                     const Body& body) {
  for (int64_t t = 0; t < tile.cols; ++t) {
    if (const int64_t row = targets[t] - first_word; row >= 0 && row < tile.rows) body(row, t);
  }
}

}  // namespace

ColumnLoss::ColumnLoss(int64_t tokens)
    : tokens_(tokens),
      largest_(kParts * tokens),
      words_(kParts * tokens),
      sums_(kParts * tokens),
      wanted_(tokens) {}

void ColumnLoss::add(const Matrix& tile, int64_t first_word, const int32_t* targets) {
  if (first_word == 0) {
    std::ranges::fill(largest_, -FLT_MAX);
    std::ranges::fill(sums_, 0.0F);
  }
  const int64_t grain = ceil_div(tile.rows, kParts);
  parallel_for(tile.rows, grain, [&](int64_t begin, int64_t end) {
    const int64_t at = begin / grain * tokens_;
    HWY_DYNAMIC_DISPATCH(fold_rows)(tile.row_range(begin, end - begin), first_word + begin,
                                    &largest_[at], &words_[at], &sums_[at]);
  });
  for_each_target(tile, first_word, targets, [&](int64_t row, int64_t t) {
    wanted_[t] = HWY_DYNAMIC_DISPATCH(read_one)(tile, row, t);
  });
}

void ColumnLoss::finish(const int32_t* targets, float* losses, float* log_sums, float* hits) const {
  for (int64_t t = 0; t < tokens_; ++t) {
    float most = -FLT_MAX, sum = 0, leader = FLT_MAX;
    for (int64_t i = t; i < kParts * tokens_; i += tokens_) most = std::max(most, largest_[i]);
    for (int64_t i = t; i < kParts * tokens_; i += tokens_) {
      sum += sums_[i] * std::exp(largest_[i] - most);
      if (largest_[i] == most) leader = std::min(leader, words_[i]);
    }
    hits[t] = leader == static_cast<float>(targets[t]) ? 1 : 0;
    log_sums[t] = targets[t] < 0 ? 0 : most + std::log(sum);
    losses[t] = targets[t] < 0 ? 0 : log_sums[t] - wanted_[t];
  }
}

void column_loss_grad(const Matrix& tile, int64_t first_word, const int32_t* targets,
                      const float* log_sums, const float* weights, float factor,
                      const Matrix& d_tile) {
  thread_local Scratch scratch;
  float* seeds = scratch.get(tile.cols);
  for (int64_t t = 0; t < tile.cols; ++t) seeds[t] = targets[t] < 0 ? 0 : weights[t] * factor;
  for_each_row(
      tile, [&](int64_t r) { HWY_DYNAMIC_DISPATCH(soften_row)(tile, r, log_sums, seeds, d_tile); });
  for_each_target(tile, first_word, targets, [&](int64_t row, int64_t t) {
    const float p = std::exp(HWY_DYNAMIC_DISPATCH(read_one)(tile, row, t) - log_sums[t]);
    HWY_DYNAMIC_DISPATCH(write_one)(d_tile, row, t, (p - 1) * seeds[t]);
  });
}

}  // namespace propane::kernels
#endif
