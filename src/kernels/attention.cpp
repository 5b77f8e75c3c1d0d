#include "kernels/attention.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>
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

// One key head of one tree with the query heads that share it, staged in fp32. Keys are held by
// position. Each branch writes over those of the one before from where the two part, which leaves
// just its ancestors in front of it, and so it is an ordinary causal sequence.
class Head {
 public:
  static int64_t size(const AttentionInputs& in) {
    const int64_t keys = round_up(in.longest, 64), wide = round_up(in.head_dim, 64);
    return keys * (5 * wide + 1) + kBlock * (2 * spread(keys) + 5 * spread(wide));
  }

  // It takes `group` query heads, which are all those of the key head or only one.
  Head(const AttentionInputs& in, int64_t group, int64_t index, float* next)
      : in_(in),
        dim_(in.head_dim),
        group_(group),
        part_(index % (in.q.cols / dim_ / group)),
        scale_(1 / std::sqrt(static_cast<float>(dim_))) {
    for (int64_t tree = index / (in.q.cols / dim_ / group); tree > 0; --tree) root_ = end_of_tree();
    const int64_t keys =
        round_up(*std::max_element(in.positions + root_, in.positions + end_of_tree()) + 1, 64);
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
    v_across_ = panel(dim_, keys);
    block_ = panel(kBlock, dim_);
    ds_ = matrix(kBlock, keys, p_.stride);
    dy_ = matrix(kBlock, dim_, q_.stride);
    dk_ = matrix(keys, dim_, q_.stride);
    dv_ = matrix(keys, dim_, q_.stride);
    rows_ = reinterpret_cast<int32_t*>(next);
  }

  void forward(const Matrix& y) const {
    each_branch([&](const Span& branch) {
      down_.from(branch.position, 0).pack(key_part(in_.v, branch), false);
      each_block(branch, [&](int64_t g, const Span& block, int64_t skipped) {
        mix(p_.col_range(0, block.end() - skipped), skipped, query_part(y, g, block), 1);
      });
    });
  }

  void backward(const Matrix& dy, const Matrix& dq, const Matrix& dk, const Matrix& dv) const {
    // A key's gradient is whole once its position is wanted for another.
    int64_t held = 0;
    const auto release = [&](int64_t from) {
      for (int64_t position = from; position < held; ++position) {
        const Span token{rows_[position], position, 1};
        copy_block(dk_.row_range(position, 1), key_part(dk, token));
        copy_block(dv_.row_range(position, 1), key_part(dv, token));
      }
    };
    each_branch([&](const Span& branch) {
      release(branch.position);
      held = branch.end();
      std::iota(rows_ + branch.position, rows_ + held, static_cast<int32_t>(branch.row));
      for (const Matrix& sums : {dk_, dv_}) {
        std::fill_n(static_cast<float*>(sums.at(branch.position)), branch.count * sums.stride,
                    0.0F);
      }
      down_.from(branch.position, 0).pack(key_part(in_.k, branch), false);
      v_across_.pack(key_part(in_.v, branch), true, branch.position);
      each_block(branch, [&](int64_t g, const Span& block, int64_t skipped) {
        const int64_t count = block.count, keys = block.end() - skipped;
        const Matrix d_out = dy_.row_range(0, count);
        const Matrix p = p_.row_range(0, count).col_range(0, keys);
        const Matrix ds = ds_.row_range(0, count).col_range(0, keys);
        copy_block(query_part(dy, g, block), d_out);
        v_across_.from(0, skipped).multiply(d_out, ds);
        for (int64_t r = 0; r < count; ++r)
          softmax_grad_row(Row(p, r), Row(ds, r), Row(ds, r), keys);
        block_.pack(d_out, false);
        block_.multiply<true>(p, dv_.row_range(skipped, keys), true);
        block_.pack(q_.row_range(0, count), false);
        block_.multiply<true>(ds, dk_.row_range(skipped, keys), true);
        mix(ds, skipped, query_part(dq, g, block), scale_);
      });
    });
    release(0);
  }

 private:
  // These tokens have consecutive rows and positions.
  struct Span {
    int64_t row, position, count;
    [[nodiscard]] int64_t end() const { return position + count; }
  };

  [[nodiscard]] int64_t end_of_tree() const {
    return std::find(in_.positions + root_ + 1, in_.positions + in_.k.rows, 0) - in_.positions;
  }

  template <class Body>
  void each_branch(const Body& body) const {
    for (int64_t row = root_, end = end_of_tree(); row < end;) {
      Span branch{row, in_.positions[row], 1};
      for (++row; row < end && in_.positions[row] == branch.end(); ++row) ++branch.count;
      k_across_.pack(key_part(in_.k, branch), true, branch.position);
      body(branch);
    }
  }

  // Fills q_, scaled, and p_ for each block of queries. Keys beyond the block are never touched,
  // nor are the `skipped` ones before its window: p_ starts after them.
  template <class Body>
  void each_block(const Span& branch, const Body& body) const {
    for (int64_t g = 0; g < group_; ++g) {
      for (int64_t i = 0; i < branch.count; i += kBlock) {
        const Span block{branch.row + i, branch.position + i, std::min(kBlock, branch.count - i)};
        const Matrix q = q_.row_range(0, block.count);
        copy_block(query_part(in_.q, g, block), q, scale_);
        const int64_t skipped = first_visible(block.position, in_.window) / kTileCols * kTileCols;
        const int64_t keys = block.end() - skipped;
        k_across_.from(0, skipped).multiply(q, p_.row_range(0, block.count).col_range(0, keys));
        for (int64_t r = 0, at = block.position; r < block.count; ++r, ++at) {
          softmax_row(static_cast<float*>(p_.at(r)), first_visible(at, in_.window) - skipped,
                      at + 1 - skipped, keys);
        }
        body(g, block, skipped);
      }
    }
  }

  void mix(const Matrix& weights, int64_t skipped, const Matrix& to, float factor) const {
    const Matrix out = out_.row_range(0, to.rows);
    down_.from(skipped, 0).multiply(weights, out);
    copy_block(out, to, factor);
  }

  [[nodiscard]] Matrix key_part(const Matrix& m, const Span& span) const {
    const int64_t head =
        part_ * group_ * m.cols / in_.q.cols;  // A wide m has a head for each part.
    return m.row_range(span.row, span.count).col_range(head * dim_, dim_);
  }
  [[nodiscard]] Matrix query_part(const Matrix& m, int64_t g, const Span& span) const {
    return m.row_range(span.row, span.count).col_range((part_ * group_ + g) * dim_, dim_);
  }

  const AttentionInputs& in_;
  int64_t dim_, group_, part_, root_ = 0;
  float scale_;
  Panel k_across_, v_across_;  // [dim, keys]
  Panel down_;                 // [keys, dim]: v going forward, k going backward.
  Panel block_;                // [block, dim]
  Matrix dk_, dv_;             // [keys, dim]
  Matrix q_, dy_, out_;        // [block, dim]
  Matrix p_, ds_;              // [block, keys]
  int32_t* rows_;              // It has the row of the key at each position.
};

int64_t count_trees(const AttentionInputs& in) {
  return std::count(in.positions, in.positions + in.k.rows, 0);
}

// Rows that share a beginning are one tree, whose few key heads would leave cores idle. Then each
// query head is a task. The choice ignores the number of threads, since it changes the rounding.
int64_t heads_in_a_task(const AttentionInputs& in) {
  constexpr int64_t kFewestTasks = 8;
  return count_trees(in) * (in.k.cols / in.head_dim) < kFewestTasks ? 1 : in.q.cols / in.k.cols;
}

template <class Body>
void each_head(const AttentionInputs& in, int64_t group, const Body& body) {
  thread_local Scratch scratch;
  const Scratch::Shares shares = scratch.for_each_worker(Head::size(in));
  parallel_for(count_trees(in) * (in.q.cols / in.head_dim / group), 1,
               [&](int64_t index, int64_t) { body(Head(in, group, index, shares.mine())); });
}

void attend(const AttentionInputs& in, const Matrix& y) {
  each_head(in, heads_in_a_task(in), [&](const Head& head) { head.forward(y); });
}

void attend_grad(const AttentionInputs& in, const Matrix& dy, const Matrix& dq, const Matrix& dk,
                 const Matrix& dv) {
  const int64_t rows = in.q.rows, cols = in.q.cols, dim = in.head_dim, group = cols / in.k.cols;
  thread_local Scratch scratch;
  float* parts = scratch.get(group > 1 ? 2 * std::max(rows, in.longest) * cols : 0);
  // Full windows keep one order of sums, so that a stored run resumes to the same bits.
  if (heads_in_a_task(in) == group || count_trees(in) * in.longest == rows) {
    return each_head(in, group, [&](const Head& head) { head.backward(dy, dq, dk, dv); });
  }
  const Matrix each_dk{parts, DType::kF32, rows, cols, cols},
      each_dv = each_dk.row_range(rows, rows);
  each_head(in, 1, [&](const Head& head) { head.backward(dy, dq, each_dk, each_dv); });
  const auto add_up = [&](const Matrix& each, const Matrix& sum, int64_t r) HWY_ATTR {
    for (int64_t col = 0; col < sum.cols; col += dim) {
      const Row terms(each, r, col * group), out(sum, r, col);
      each_vector(dim, [&](int64_t i, int64_t n) HWY_ATTR {
        V total = splat(0);
        for (int64_t g = 0; g < group; ++g) total = hn::Add(total, terms.load(g * dim + i, n));
        out.store(total, i, n);
      });
    }
  };
  for_each_row(each_dk, [&](int64_t r) {
    add_up(each_dk, dk, r);
    add_up(each_dv, dv, r);
  });
}

void masked_row(float* row, int64_t visible, int64_t length) {
  softmax_row(row, 0, visible, length);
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

void attention(const AttentionInputs& in, const Matrix& y) { HWY_DYNAMIC_DISPATCH(attend)(in, y); }

void attention_grad(const AttentionInputs& in, const Matrix& dy, const Matrix& dq, const Matrix& dk,
                    const Matrix& dv) {
  HWY_DYNAMIC_DISPATCH(attend_grad)(in, dy, dq, dk, dv);
}

void causal_softmax(const Matrix& scores, int64_t group, const int32_t* positions, int64_t window,
                    const Matrix& p) {
  for_each_row(p, [&](int64_t r) {
    convert(scores.row_range(r, 1), p.row_range(r, 1));
    auto* row = static_cast<float*>(p.at(r));
    const int64_t query = r / group % p.cols;
    for_each_key(positions, query, window, [&](int64_t key, bool sees) {
      if (!sees) row[key] = -FLT_MAX;
    });
    HWY_DYNAMIC_DISPATCH(masked_row)(row, query + 1, p.cols);
  });
}

void softmax_grad(const Matrix& p, const Matrix& dp, const Matrix& d_scores) {
  for_each_row(p, [&](int64_t r) { HWY_DYNAMIC_DISPATCH(scores_grad_row)(p, dp, d_scores, r); });
}

}  // namespace propane::kernels
#endif
