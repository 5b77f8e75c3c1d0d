#include "kernels/attention.h"

#include <cmath>

#include "kernels/convert.h"
#include "kernels/rows.h"
#include "kernels/scratch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention.cpp"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include "kernels/attention-inl.h"

HWY_BEFORE_NAMESPACE();
namespace propane::kernels::HWY_NAMESPACE {

constexpr int64_t kBlock = 32;  // Queries at a time; a multiple of what `multiply` needs.

// One key head of one sequence with the query heads that share it, staged in fp32.
class Head {
 public:
  Head(const AttentionInputs& in, int64_t seq, int64_t index, bool backward)
      : in_(in),
        seq_(seq),
        dim_(in.head_dim),
        wide_(round_up(dim_, 2 * kLanes)),
        group_(in.q.cols / in.k.cols),
        head_(index % (in.k.cols / dim_)),
        first_row_(index / (in.k.cols / dim_) * seq),
        scale_(1 / std::sqrt(static_cast<float>(dim_))) {
    // Rows a power of two apart would all fall in one set of the cache.
    const int64_t keys = round_up(seq, kBlock), stride = keys + 16;
    const int64_t size = (backward ? 2 : 1) * (dim_ + kBlock) * stride +
                         ((backward ? 3 : 1) * keys + 3 * kBlock) * wide_;
    thread_local Scratch scratch;
    float* next = scratch.get(size);
    std::fill_n(next, size, 0.0F);  // The padding takes part in the sums.
    const auto take = [&](int64_t rows, int64_t cols) {
      const Matrix m{next, DType::kF32, rows, cols, cols};
      next += rows * cols;
      return m;
    };
    k_across_ = take(dim_, stride);
    p_ = take(kBlock, stride);
    q_ = take(kBlock, wide_);
    out_ = take(kBlock, wide_);
    down_ = take(keys, wide_);
    transpose(key_part(in.k), k_across_.col_range(0, seq));
    convert(key_part(backward ? in.k : in.v), used(down_, seq));
    if (!backward) return;
    v_across_ = take(dim_, stride);
    ds_ = take(kBlock, stride);
    dy_ = take(kBlock, wide_);
    dk_ = take(keys, wide_);
    dv_ = take(keys, wide_);
    transpose(key_part(in.v), v_across_.col_range(0, seq));
  }

  void forward(const Matrix& y) const {
    each_block([&](int64_t g, int64_t first, int64_t count) {
      multiply<false>(as_is(p_), down_, out_, round_up(count, 4), wide_, first + count);
      convert(used(out_, count), query_part(y, g, first, count));
    });
  }

  void backward(const Matrix& dy, const Matrix& dq, const Matrix& dk, const Matrix& dv) const {
    each_block([&](int64_t g, int64_t first, int64_t count) {
      const int64_t rows = round_up(count, 4), keys = first + kBlock;
      convert(query_part(dy, g, first, count), used(dy_, count));
      multiply<false>(as_is(dy_), v_across_, ds_, rows, keys, dim_);
      for (int64_t r = 0; r < count; ++r) {
        softmax_grad_row(Row(p_, r), Row(ds_, r), Row(ds_, r), keys);
      }
      multiply<true>(transposed(p_), dy_, dv_, keys, wide_, count);
      multiply<true>(transposed(ds_), q_, dk_, keys, wide_, count);
      multiply<false>(as_is(ds_), down_, out_, rows, wide_, first + count);
      convert(used(out_, count), query_part(dq, g, first, count), scale_);
    });
    convert(used(dk_, seq_), key_part(dk));
    convert(used(dv_, seq_), key_part(dv));
  }

 private:
  // Fills q_, scaled, and p_ for each block of queries. Keys beyond the block are never touched.
  template <class Body>
  void each_block(const Body& body) const {
    for (int64_t g = 0; g < group_; ++g) {
      for (int64_t first = 0; first < seq_; first += kBlock) {
        const int64_t count = std::min(kBlock, seq_ - first);
        convert(query_part(in_.q, g, first, count), used(q_, count), scale_);
        multiply<false>(as_is(q_), k_across_, p_, round_up(count, 4), first + kBlock, dim_);
        for (int64_t r = 0; r < count; ++r) {
          softmax_row(static_cast<float*>(p_.at(r)), first + r + 1, first + kBlock);
        }
        body(g, first, count);
      }
    }
  }

  [[nodiscard]] Matrix used(const Matrix& m, int64_t rows) const {
    return m.row_range(0, rows).col_range(0, dim_);
  }
  [[nodiscard]] Matrix key_part(const Matrix& m) const {
    return m.row_range(first_row_, seq_).col_range(head_ * dim_, dim_);
  }
  [[nodiscard]] Matrix query_part(const Matrix& m, int64_t g, int64_t first, int64_t count) const {
    return m.row_range(first_row_ + first, count).col_range((head_ * group_ + g) * dim_, dim_);
  }

  const AttentionInputs& in_;
  int64_t seq_, dim_, wide_, group_, head_, first_row_;
  float scale_;
  Matrix k_across_, v_across_;  // [dim, keys]
  Matrix down_;                 // [keys, dim]: v going forward, k going backward.
  Matrix dk_, dv_;              // [keys, dim]
  Matrix q_, dy_, out_;         // [block, dim]
  Matrix p_, ds_;               // [block, keys]
};

void attend(const AttentionInputs& in, int64_t seq, int64_t index, const Matrix& y) {
  Head(in, seq, index, false).forward(y);
}

void attend_grad(const AttentionInputs& in, int64_t seq, int64_t index, const Matrix& dy,
                 const Matrix& dq, const Matrix& dk, const Matrix& dv) {
  Head(in, seq, index, true).backward(dy, dq, dk, dv);
}

void attend_one(const AttentionInputs& in, int64_t r, int64_t head, const Matrix& y) {
  const int64_t dim = in.head_dim, col = head / (in.q.cols / in.k.cols) * dim;
  const int64_t visible = in.k.rows - in.q.rows + r + 1;
  const float scale = 1 / std::sqrt(static_cast<float>(dim));
  thread_local Scratch scratch;
  float* p = scratch.get(round_up(visible, 1024));
  const Row query(in.q, r, head * dim), out(y, r, head * dim);
  for (int64_t t = 0; t < visible; ++t) p[t] = scale * dot(query, Row(in.k, t, col), dim);
  softmax_row(p, visible, visible);
  each_vector(dim, [&](int64_t i, int64_t n) HWY_ATTR {
    V sum = splat(0);
    for (int64_t t = 0; t < visible; ++t) {
      sum = hn::MulAdd(splat(p[t]), Row(in.v, t, col).load(i, n), sum);
    }
    out.store(sum, i, n);
  });
}

void masked_row(const Matrix& p, int64_t r, int64_t visible) {
  softmax_row(static_cast<float*>(p.at(r)), visible, p.cols);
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
HWY_EXPORT(attend_one);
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

void attention_tail(const AttentionInputs& in, const Matrix& y) {
  parallel_for(in.q.cols / in.head_dim, 1, [&](int64_t head, int64_t) {
    for (int64_t r = 0; r < in.q.rows; ++r) HWY_DYNAMIC_DISPATCH(attend_one)(in, r, head, y);
  });
}

void causal_softmax(const Matrix& scores, int64_t group, const Matrix& p) {
  for_each_row(p, [&](int64_t r) {
    convert(scores.row_range(r, 1), p.row_range(r, 1));
    HWY_DYNAMIC_DISPATCH(masked_row)(p, r, r / group % p.cols + 1);
  });
}

void softmax_grad(const Matrix& p, const Matrix& dp, const Matrix& d_scores) {
  for_each_row(p, [&](int64_t r) { HWY_DYNAMIC_DISPATCH(scores_grad_row)(p, dp, d_scores, r); });
}

}  // namespace propane::kernels
#endif
