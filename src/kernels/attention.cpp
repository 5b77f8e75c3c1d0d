#include "kernels/attention.h"

#include <cmath>
#include <utility>

#include "kernels/convert.h"
#include "kernels/rows.h"
#include "kernels/scratch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention.cpp"
#include <hwy/foreach_target.h>
// This must follow foreach_target.h.
#include "kernels/attention-inl.h"
#include "kernels/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace propane::kernels::HWY_NAMESPACE {

constexpr int64_t kBlock = 48;  // A block of queries is whole tiles and whole vectors.

// One key head of one sequence with the query heads that share it, staged in fp32.
class Head {
 public:
  Head(const AttentionInputs& in, int64_t seq, int64_t index, bool backward)
      : in_(in),
        seq_(seq),
        dim_(in.head_dim),
        group_(in.q.cols / in.k.cols),
        head_(index % (in.k.cols / dim_)),
        first_row_(index / (in.k.cols / dim_) * seq),
        scale_(1 / std::sqrt(static_cast<float>(dim_))) {
    const int64_t keys = round_up(seq, 64), wide = round_up(dim_, 64);
    thread_local Scratch scratch;
    float* next = scratch.get(5 * keys * wide + kBlock * (2 * spread(keys) + 5 * spread(wide)));
    const auto matrix = [&](int64_t rows, int64_t cols, int64_t stride) {
      return Matrix{std::exchange(next, next + rows * stride), DType::kF32, rows, cols, stride};
    };
    const auto panel = [&](int64_t rows, int64_t cols) {
      return Panel(std::exchange(next, next + round_up(Panel::size(rows, cols), 16)), rows);
    };
    k_across_ = panel(dim_, keys);
    down_ = panel(keys, dim_);
    p_ = matrix(kBlock, keys, spread(keys));
    q_ = matrix(kBlock, dim_, round_up(dim_, 16));
    out_ = matrix(kBlock, dim_, q_.stride);
    k_across_.pack(key_part(in.k), true);
    down_.pack(key_part(backward ? in.k : in.v), false);
    if (!backward) return;
    v_across_ = panel(dim_, keys);
    block_ = panel(kBlock, dim_);
    ds_ = matrix(kBlock, keys, p_.stride);
    dy_ = matrix(kBlock, dim_, q_.stride);
    dk_ = matrix(seq, dim_, q_.stride);
    dv_ = matrix(seq, dim_, q_.stride);
    v_across_.pack(key_part(in.v), true);
    std::fill(static_cast<float*>(dk_.data), next, 0.0F);
  }

  void forward(const Matrix& y) const {
    each_block([&](int64_t g, int64_t first, int64_t count, int64_t skipped) {
      mix(p_.col_range(0, first + count - skipped), skipped, query_part(y, g, first, count), 1);
    });
  }

  void backward(const Matrix& dy, const Matrix& dq, const Matrix& dk, const Matrix& dv) const {
    each_block([&](int64_t g, int64_t first, int64_t count, int64_t skipped) {
      const int64_t keys = first + count - skipped;
      const Matrix d_out = dy_.row_range(0, count);
      const Matrix p = p_.row_range(0, count).col_range(0, keys);
      const Matrix ds = ds_.row_range(0, count).col_range(0, keys);
      copy_block(query_part(dy, g, first, count), d_out);
      v_across_.from(0, skipped).multiply(d_out, ds);
      for (int64_t r = 0; r < count; ++r) softmax_grad_row(Row(p, r), Row(ds, r), Row(ds, r), keys);
      block_.pack(d_out, false);
      block_.multiply<true>(p, dv_.row_range(skipped, keys), true);
      block_.pack(q_.row_range(0, count), false);
      block_.multiply<true>(ds, dk_.row_range(skipped, keys), true);
      mix(ds, skipped, query_part(dq, g, first, count), scale_);
    });
    copy_block(dk_, key_part(dk));
    copy_block(dv_, key_part(dv));
  }

 private:
  // Fills q_, scaled, and p_ for each block of queries. Keys beyond the block are never touched,
  // nor are the `skipped` ones before its window: p_ starts after them.
  template <class Body>
  void each_block(const Body& body) const {
    for (int64_t g = 0; g < group_; ++g) {
      for (int64_t first = 0; first < seq_; first += kBlock) {
        const int64_t count = std::min(kBlock, seq_ - first);
        const Matrix q = q_.row_range(0, count);
        copy_block(query_part(in_.q, g, first, count), q, scale_);
        const int64_t skipped = first_visible(first, in_.window) / kTileCols * kTileCols;
        const int64_t keys = first + count - skipped;
        k_across_.from(0, skipped).multiply(q, p_.row_range(0, count).col_range(0, keys));
        for (int64_t r = 0; r < count; ++r) {
          softmax_row(static_cast<float*>(p_.at(r)), first_visible(first + r, in_.window) - skipped,
                      first + r + 1 - skipped, keys);
        }
        body(g, first, count, skipped);
      }
    }
  }

  void mix(const Matrix& weights, int64_t skipped, const Matrix& to, float factor) const {
    const Matrix out = out_.row_range(0, to.rows);
    down_.from(skipped, 0).multiply(weights, out);
    copy_block(out, to, factor);
  }

  [[nodiscard]] Matrix key_part(const Matrix& m) const {
    return m.row_range(first_row_, seq_).col_range(head_ * dim_, dim_);
  }
  [[nodiscard]] Matrix query_part(const Matrix& m, int64_t g, int64_t first, int64_t count) const {
    return m.row_range(first_row_ + first, count).col_range((head_ * group_ + g) * dim_, dim_);
  }

  const AttentionInputs& in_;
  int64_t seq_, dim_, group_, head_, first_row_;
  float scale_;
  Panel k_across_, v_across_;  // [dim, keys]
  Panel down_;                 // [keys, dim]: v going forward, k going backward.
  Panel block_;                // [block, dim]
  Matrix dk_, dv_;             // [keys, dim]
  Matrix q_, dy_, out_;        // [block, dim]
  Matrix p_, ds_;              // [block, keys]
};

void attend(const AttentionInputs& in, int64_t seq, int64_t index, const Matrix& y) {
  Head(in, seq, index, false).forward(y);
}

void attend_grad(const AttentionInputs& in, int64_t seq, int64_t index, const Matrix& dy,
                 const Matrix& dq, const Matrix& dk, const Matrix& dv) {
  Head(in, seq, index, true).backward(dy, dq, dk, dv);
}

void masked_row(const Matrix& p, int64_t r, int64_t position, int64_t window) {
  softmax_row(static_cast<float*>(p.at(r)), first_visible(position, window), position + 1, p.cols);
}

void scores_grad_row(const Matrix& p, const Matrix& dp, const Matrix& ds, int64_t r) {
  softmax_grad_row(Row(p, r), Row(dp, r), Row(ds, r), p.cols);
}

}  // namespace propane::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace propane::kernels {

HWY_EXPORT(attend);
HWY_EXPORT(attend_grad);
HWY_EXPORT(masked_row);
HWY_EXPORT(scores_grad_row);

void attention(const AttentionInputs& in, int64_t seq, const Matrix& y) {
  parallel_for(in.k.rows / seq * (in.k.cols / in.head_dim), 1,
               [&](int64_t i, int64_t) { HWY_DYNAMIC_DISPATCH(attend)(in, seq, i, y); });
}

void attention_grad(const AttentionInputs& in, int64_t seq, const Matrix& dy, const Matrix& dq,
                    const Matrix& dk, const Matrix& dv) {
  parallel_for(in.k.rows / seq * (in.k.cols / in.head_dim), 1, [&](int64_t i, int64_t) {
    HWY_DYNAMIC_DISPATCH(attend_grad)(in, seq, i, dy, dq, dk, dv);
  });
}

void causal_softmax(const Matrix& scores, int64_t group, int64_t window, const Matrix& p) {
  for_each_row(p, [&](int64_t r) {
    convert(scores.row_range(r, 1), p.row_range(r, 1));
    HWY_DYNAMIC_DISPATCH(masked_row)(p, r, r / group % p.cols, window);
  });
}

void softmax_grad(const Matrix& p, const Matrix& dp, const Matrix& d_scores) {
  for_each_row(p, [&](int64_t r) { HWY_DYNAMIC_DISPATCH(scores_grad_row)(p, dp, d_scores, r); });
}

}  // namespace propane::kernels
#endif
