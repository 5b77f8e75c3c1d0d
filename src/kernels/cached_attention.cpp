#include "kernels/cached_attention.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "base/parallel.h"
#include "base/shape.h"
#include "kernels/scratch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cached_attention.cpp"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace propane::kernels::HWY_NAMESPACE {

constexpr int64_t kTile = 64;  // Keys at a time: their values stay in the first-level cache.

// The rows of one key head.
struct Head {
  Head(const Matrix& cache, int64_t capacity, int64_t index)
      : keys(cache.row_range(index * capacity, capacity)),
        values(cache.row_range(cache.rows / 2 + index * capacity, capacity)) {}
  Matrix keys, values;
};

// With the type a constant, a load has no branch.
template <DType kType>
HWY_INLINE Row row_of(const Matrix& m, int64_t r) {
  constexpr int64_t kBytes = kType == DType::kF32 ? 4 : 2;
  return {Matrix{static_cast<std::byte*>(m.data) + r * m.stride * kBytes, kType}, 0};
}

// One query: a vector holds channels.
template <DType kType>
HWY_FLATTEN void attend_alone(Row query, const Head& head, int64_t seen, Row out) {
  const int64_t dim = head.keys.cols, wide = round_up(dim, kLanes);
  thread_local Scratch scratch;
  float* q = scratch.get(2 * wide + head.keys.rows + 4);
  float *sums = q + wide, *p = sums + wide;
  const V scale = splat(1 / std::sqrt(static_cast<float>(dim)));
  each_vector(dim, [&](int64_t i, int64_t n) HWY_ATTR {
    hn::StoreU(hn::Mul(query.load(i, n), scale), kD, q + i);
    hn::StoreU(splat(0), kD, sums + i);
  });

  // Four keys at once hide the latency of the multiply-add. Past the end, the last stands in.
  const auto four = [&](const Matrix& m, int64_t t, int64_t k)
                        HWY_ATTR { return row_of<kType>(m, std::min(t + k, seen - 1)); };
  for (int64_t t = 0; t < seen; t += 4) {
    const Row k0 = four(head.keys, t, 0), k1 = four(head.keys, t, 1);
    const Row k2 = four(head.keys, t, 2), k3 = four(head.keys, t, 3);
    V s0 = splat(0), s1 = s0, s2 = s0, s3 = s0;
    each_vector(dim, [&](int64_t i, int64_t n) HWY_ATTR {
      const V x = hn::LoadU(kD, q + i);
      s0 = hn::MulAdd(x, k0.load(i, n), s0);
      s1 = hn::MulAdd(x, k1.load(i, n), s1);
      s2 = hn::MulAdd(x, k2.load(i, n), s2);
      s3 = hn::MulAdd(x, k3.load(i, n), s3);
    });
    p[t] = sum_of(s0);
    p[t + 1] = sum_of(s1);
    p[t + 2] = sum_of(s2);
    p[t + 3] = sum_of(s3);
  }

  const Row scores(p);
  const V most = splat(largest(scores, seen));
  V total = splat(0);
  each_vector(seen, [&](int64_t i, int64_t n) HWY_ATTR {
    const V e = first_lanes(exp_of(hn::Sub(scores.load(i, n), most)), n, splat(0));
    total = hn::Add(total, e);
    scores.store(e, i, n);
  });
  std::fill_n(p + seen, 3, 0.0F);

  for (int64_t t = 0; t < seen; t += 4) {
    const Row v0 = four(head.values, t, 0), v1 = four(head.values, t, 1);
    const Row v2 = four(head.values, t, 2), v3 = four(head.values, t, 3);
    const V p0 = splat(p[t]), p1 = splat(p[t + 1]), p2 = splat(p[t + 2]), p3 = splat(p[t + 3]);
    each_vector(dim, [&](int64_t i, int64_t n) HWY_ATTR {
      const V a = hn::MulAdd(p1, v1.load(i, n), hn::Mul(p0, v0.load(i, n)));
      const V b = hn::MulAdd(p3, v3.load(i, n), hn::MulAdd(p2, v2.load(i, n), a));
      hn::StoreU(hn::Add(hn::LoadU(kD, sums + i), b), kD, sums + i);
    });
  }
  const V share = splat(1 / sum_of(total));
  each_vector(dim, [&](int64_t i, int64_t n)
                       HWY_ATTR { out.store(hn::Mul(hn::LoadU(kD, sums + i), share), i, n); });
}

// Many queries: a vector holds queries, so that no sum crosses lanes.
constexpr int64_t kQueries = 2 * kLanes;

// out[i] += the sum over j of a[i * a_i + j * a_j] * b[j], where rows of out and b are kQueries
// wide. It goes on to a multiple of four rows.
HWY_INLINE void add_products(const float* a, int64_t a_i, int64_t a_j, const float* b,
                             int64_t terms, float* out, int64_t rows) {
  for (int64_t i = 0; i < rows; i += 4) {
    V low[4], high[4];
#pragma GCC unroll 4
    for (int64_t k = 0; k < 4; ++k) {
      low[k] = hn::LoadU(kD, out + (i + k) * kQueries);
      high[k] = hn::LoadU(kD, out + (i + k) * kQueries + kLanes);
    }
    for (int64_t j = 0; j < terms; ++j) {
      const V b_low = hn::LoadU(kD, b + j * kQueries);
      const V b_high = hn::LoadU(kD, b + j * kQueries + kLanes);
#pragma GCC unroll 4
      for (int64_t k = 0; k < 4; ++k) {
        const V factor = splat(a[(i + k) * a_i + j * a_j]);
        low[k] = hn::MulAdd(factor, b_low, low[k]);
        high[k] = hn::MulAdd(factor, b_high, high[k]);
      }
    }
#pragma GCC unroll 4
    for (int64_t k = 0; k < 4; ++k) {
      hn::StoreU(low[k], kD, out + (i + k) * kQueries);
      hn::StoreU(high[k], kD, out + (i + k) * kQueries + kLanes);
    }
  }
}

HWY_INLINE void copy_row(Row from, Row to, int64_t length) {
  each_vector(length, [&](int64_t i, int64_t n) HWY_ATTR { to.store(from.load(i, n), i, n); });
}

// The queries of one key head from `first` on, counted token by token. The softmax is kept up to
// date a tile of keys at a time (Milakov and Gimelshein, 2018).
void attend_many(const Matrix& q, const Head& head, int64_t first_col, int64_t group, int64_t first,
                 int64_t position, const Matrix& y) {
  const int64_t dim = head.keys.cols, wide = round_up(dim, 4);
  const int64_t count = std::min(kQueries, q.rows * group - first);
  thread_local Scratch scratch;
  float* queries = scratch.get((2 * wide + kTile + 3) * kQueries + kTile * wide);
  float *mixed = queries + wide * kQueries, *scores = mixed + wide * kQueries;
  float *last = scores + kTile * kQueries, *most = last + kQueries, *total = most + kQueries;
  float* tile = total + kQueries;
  std::fill(queries, tile + kTile * wide, 0.0F);
  std::fill_n(most, kQueries, -FLT_MAX);
  const auto row_in = [&](const Matrix& m, int64_t r) HWY_ATTR {
    return Row(m, (first + r) / group, first_col + (first + r) % group * dim);
  };
  const float scale = 1 / std::sqrt(static_cast<float>(dim));
  for (int64_t r = 0; r < count; ++r) {
    const int64_t own = position + (first + r) / group;
    last[r] = static_cast<float>(own);
    copy_row(row_in(q, r), Row(tile), dim);
    for (int64_t c = 0; c < dim; ++c) queries[c * kQueries + r] = scale * tile[c];
  }

  const int64_t seen = position + (first + count - 1) / group + 1;
  for (int64_t begin = 0; begin < seen; begin += kTile) {
    const int64_t keys = std::min(kTile, seen - begin);
    const auto widen = [&](const Matrix& m) HWY_ATTR {
      for (int64_t t = 0; t < keys; ++t) copy_row(Row(m, begin + t), Row(tile + t * wide), dim);
    };
    widen(head.keys);
    std::fill_n(scores, kTile * kQueries, 0.0F);
    add_products(tile, wide, 1, queries, dim, scores, keys);
    for (int64_t lane = 0; lane < kQueries; lane += kLanes) {
      const V own = hn::LoadU(kD, last + lane), before = hn::LoadU(kD, most + lane);
      V peak = before;
      for (int64_t t = 0; t < keys; ++t) {
        float* at = scores + t * kQueries + lane;
        const auto hidden = hn::Lt(own, splat(static_cast<float>(begin + t)));
        const V score = hn::IfThenElse(hidden, splat(-FLT_MAX), hn::LoadU(kD, at));
        peak = hn::Max(peak, score);
        hn::StoreU(score, kD, at);
      }
      const V fade = exp_of(hn::Sub(before, peak));
      V sum = hn::Mul(hn::LoadU(kD, total + lane), fade);
      for (int64_t t = 0; t < keys; ++t) {
        float* at = scores + t * kQueries + lane;
        const V e = exp_of(hn::Sub(hn::LoadU(kD, at), peak));
        sum = hn::Add(sum, e);
        hn::StoreU(e, kD, at);
      }
      hn::StoreU(peak, kD, most + lane);
      hn::StoreU(sum, kD, total + lane);
      for (int64_t c = 0; c < dim; ++c) {
        float* at = mixed + c * kQueries + lane;
        hn::StoreU(hn::Mul(hn::LoadU(kD, at), fade), kD, at);
      }
    }
    widen(head.values);
    add_products(tile, 1, wide, scores, keys, mixed, dim);
  }

  for (int64_t r = 0; r < count; ++r) {
    const float share = 1 / total[r];
    for (int64_t c = 0; c < dim; ++c) tile[c] = mixed[c * kQueries + r] * share;
    copy_row(Row(tile), row_in(y, r), dim);
  }
}

void attend_to_cache(const Matrix& q, const Matrix& cache, int64_t capacity, int64_t position,
                     const Matrix& y) {
  const int64_t dim = cache.cols, heads = q.cols / dim, key_heads = cache.rows / capacity / 2;
  const int64_t group = heads / key_heads;
  if (q.rows == 1) {
    const auto attend =
        cache.dtype == DType::kF32 ? attend_alone<DType::kF32> : attend_alone<DType::kF16>;
    // Waking the other threads costs more than a short sequence does.
    const int64_t grain = std::max<int64_t>((1 << 14) / ((position + 1) * dim), 1);
    parallel_for(heads, grain, [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t h = begin; h < end; ++h) {
        attend(Row(q, 0, h * dim), Head(cache, capacity, h / group), position + 1,
               Row(y, 0, h * dim));
      }
    });
    return;
  }
  const int64_t blocks = ceil_div(q.rows * group, kQueries);
  parallel_for(key_heads * blocks, 1, [&](int64_t i, int64_t /*end*/) HWY_ATTR {
    const int64_t h = i / blocks;
    attend_many(q, Head(cache, capacity, h), h * group * dim, group, i % blocks * kQueries,
                position, y);
  });
}

}  // namespace propane::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace propane::kernels {

HWY_EXPORT(attend_to_cache);

void cached_attention(const Matrix& q, const Matrix& cache, int64_t capacity, int64_t position,
                      const Matrix& y) {
  HWY_DYNAMIC_DISPATCH(attend_to_cache)(q, cache, capacity, position, y);
}

}  // namespace propane::kernels
#endif
