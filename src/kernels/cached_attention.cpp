#include "kernels/cached_attention.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "base/parallel.h"
#include "base/shape.h"
#include "kernels/attention.h"
#include "kernels/scratch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cached_attention.cpp"
#include <hwy/foreach_target.h>
// This must follow foreach_target.h.
#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace propane::kernels::HWY_NAMESPACE {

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

// to[k] = the sum of the lanes of the k-th vector. Together they need a third of the shuffles.
HWY_INLINE void sum_four(V a, V b, V c, V d, float* to) {
#if HWY_TARGET == HWY_SCALAR
  to[0] = sum_of(a);
  to[1] = sum_of(b);
  to[2] = sum_of(c);
  to[3] = sum_of(d);
#else
  const auto fold = [](V x, V y) HWY_ATTR {
    return hn::Add(hn::InterleaveLower(kD, x, y), hn::InterleaveUpper(kD, x, y));
  };
  HWY_ALIGN float blocks[kLanes];
  hn::Store(fold(fold(a, c), fold(b, d)), kD, blocks);
  const hn::CappedTag<float, 4> four;
  auto sum = hn::Load(four, blocks);
  for (int64_t i = 4; i < kLanes; i += 4) sum = hn::Add(sum, hn::Load(four, blocks + i));
  hn::StoreU(sum, four, to);
#endif
}

// For one token, a vector holds channels. Keys are taken in stretches, so that even a few key heads
// keep every thread busy, and each key is fetched once for all the queries that share it.
constexpr int64_t kStretch = 128;

// Holds a query's result for one stretch: its largest score, the sum of the exponentials, and the
// values mixed by those.
struct Partial {
  static int64_t size(int64_t dim) { return round_up(round_up(dim, kLanes) + 2, 16); }
  Partial(float* all, int64_t index, int64_t dim)
      : mixed(all + index * size(dim)), most(mixed + size(dim) - 2), total(most + 1) {}
  float *mixed, *most, *total;
};

// `queries` are scaled, and each is padded with zeros to whole vectors.
template <DType kType>
HWY_FLATTEN void attend_stretch(const float* queries, int64_t group, const Head& head,
                                int64_t first, int64_t count, float* partials) {
  const int64_t dim = head.keys.cols, wide = round_up(dim, kLanes);
  thread_local Scratch scratch;
  float* scores = scratch.get(group * kStretch);
  // Four keys at once hide the latency of the multiply-add. Past the end, the last stands in.
  const auto row = [&](const Matrix& m, int64_t t)
                       HWY_ATTR { return row_of<kType>(m, first + std::min(t, count - 1)); };
  for (int64_t t = 0; t < count; t += 4) {
    const Row k0 = row(head.keys, t), k1 = row(head.keys, t + 1);
    const Row k2 = row(head.keys, t + 2), k3 = row(head.keys, t + 3);
    for (int64_t g = 0; g < group; ++g) {
      V s0 = splat(0), s1 = s0, s2 = s0, s3 = s0;
      each_vector(dim, [&](int64_t i, int64_t n) HWY_ATTR {
        const V x = hn::LoadU(kD, queries + g * wide + i);
        s0 = hn::MulAdd(x, k0.load(i, n), s0);
        s1 = hn::MulAdd(x, k1.load(i, n), s1);
        s2 = hn::MulAdd(x, k2.load(i, n), s2);
        s3 = hn::MulAdd(x, k3.load(i, n), s3);
      });
      sum_four(s0, s1, s2, s3, scores + g * kStretch + t);
    }
  }

  for (int64_t g = 0; g < group; ++g) {
    const Partial partial(partials, g, dim);
    float* p = scores + g * kStretch;
    std::fill(p + count, p + kStretch, -FLT_MAX);
    const int64_t length = round_up(count, std::max<int64_t>(kLanes, 4));
    *partial.most = largest(Row(p), length);
    V total = splat(0);
    for (int64_t i = 0; i < length; i += kLanes) {
      const V e = exp_of(hn::Sub(hn::LoadU(kD, p + i), splat(*partial.most)));
      total = hn::Add(total, e);
      hn::StoreU(e, kD, p + i);
    }
    *partial.total = sum_of(total);
    std::fill_n(partial.mixed, wide, 0.0F);
  }

  for (int64_t t = 0; t < count; t += 4) {
    const Row r0 = row(head.values, t), r1 = row(head.values, t + 1);
    const Row r2 = row(head.values, t + 2), r3 = row(head.values, t + 3);
    each_vector(dim, [&](int64_t i, int64_t n) HWY_ATTR {
      const V v0 = r0.load(i, n), v1 = r1.load(i, n), v2 = r2.load(i, n), v3 = r3.load(i, n);
      for (int64_t g = 0; g < group; ++g) {
        const float* p = scores + g * kStretch + t;
        float* mixed = Partial(partials, g, dim).mixed + i;
        const V a = hn::MulAdd(splat(p[1]), v1, hn::Mul(splat(p[0]), v0));
        const V b = hn::MulAdd(splat(p[3]), v3, hn::MulAdd(splat(p[2]), v2, a));
        hn::StoreU(hn::Add(hn::LoadU(kD, mixed), b), kD, mixed);
      }
    });
  }
}

void attend_token(const Matrix& q, const Matrix& cache, int64_t capacity, int64_t position,
                  int64_t window, const Matrix& y) {
  const int64_t skipped = first_visible(position, window), seen = position + 1 - skipped;
  const int64_t dim = cache.cols, wide = round_up(dim, kLanes), heads = q.cols / dim;
  const int64_t key_heads = cache.rows / capacity / 2, group = heads / key_heads;
  const int64_t stretches = ceil_div(seen, kStretch);
  thread_local Scratch scratch;
  float* queries = scratch.get(heads * (wide + ceil_div(capacity, kStretch) * Partial::size(dim)));
  float* partials = queries + heads * wide;  // [stretch, query head]
  const V scale = splat(1 / std::sqrt(static_cast<float>(dim)));
  for (int64_t h = 0; h < heads; ++h) {
    each_vector(dim, [&](int64_t i, int64_t n) HWY_ATTR {
      hn::StoreU(hn::Mul(Row(q, 0, h * dim).load(i, n), scale), kD, queries + h * wide + i);
    });
  }

  const auto attend =
      cache.dtype == DType::kF32 ? attend_stretch<DType::kF32> : attend_stretch<DType::kF16>;
  // Waking the other threads costs more than a short sequence does.
  const int64_t grain = seen * q.cols < (1 << 14) ? key_heads * stretches : 1;
  parallel_for(key_heads * stretches, grain, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t h = i / stretches, stretch = i % stretches, first = stretch * kStretch;
      attend(queries + h * group * wide, group, Head(cache, capacity, h), skipped + first,
             std::min(kStretch, seen - first),
             Partial(partials, stretch * heads + h * group, dim).mixed);
    }
  });

  for (int64_t h = 0; h < heads; ++h) {
    const auto of = [&](int64_t s) HWY_ATTR { return Partial(partials, s * heads + h, dim); };
    float most = -FLT_MAX, total = 0;
    for (int64_t s = 0; s < stretches; ++s) most = std::max(most, *of(s).most);
    for (int64_t s = 0; s < stretches; ++s) {
      *of(s).most = std::exp(*of(s).most - most);  // This is now the stretch's weight.
      total += *of(s).most * *of(s).total;
    }
    each_vector(dim, [&](int64_t i, int64_t n) HWY_ATTR {
      V sum = splat(0);
      for (int64_t s = 0; s < stretches; ++s) {
        sum = hn::MulAdd(splat(*of(s).most), hn::LoadU(kD, of(s).mixed + i), sum);
      }
      Row(y, 0, h * dim).store(hn::Mul(sum, splat(1 / total)), i, n);
    });
  }
}

// For many queries, a vector holds queries, so that no sum crosses lanes.
constexpr int64_t kQueries = 2 * kLanes;
constexpr int64_t kTile = 64;  // This many keys stay in the L1 cache.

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

// Attends with the queries of one key head from `first` on, counted token by token. The softmax is
// kept up to date a tile of keys at a time (Milakov and Gimelshein, 2018).
void attend_many(const Matrix& q, const Head& head, int64_t first_col, int64_t group, int64_t first,
                 int64_t position, int64_t window, const Matrix& y) {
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
  const V reach = splat(static_cast<float>(window == 0 ? seen : window));
  // Tiles start at fixed slots, so that a query's result does not depend on its neighbours.
  for (int64_t begin = first_visible(position + first / group, window) / kTile * kTile;
       begin < seen; begin += kTile) {
    const int64_t keys = std::min(kTile, seen - begin);
    const auto widen = [&](const Matrix& m) HWY_ATTR {
      for (int64_t t = 0; t < keys; ++t) copy_row(Row(m, begin + t), Row(tile + t * wide), dim);
    };
    widen(head.keys);
    std::fill_n(scores, kTile * kQueries, 0.0F);
    add_products(tile, wide, 1, queries, dim, scores, keys);
    for (int64_t lane = 0; lane < kQueries; lane += kLanes) {
      const V own = hn::LoadU(kD, last + lane), before = hn::LoadU(kD, most + lane);
      const V too_old = hn::Sub(own, reach);
      V peak = before;
      for (int64_t t = 0; t < keys; ++t) {
        float* at = scores + t * kQueries + lane;
        const V key = splat(static_cast<float>(begin + t));
        const auto hidden = hn::Or(hn::Lt(own, key), hn::Le(key, too_old));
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
                     int64_t window, const Matrix& y) {
  const int64_t dim = cache.cols, key_heads = cache.rows / capacity / 2;
  const int64_t group = q.cols / dim / key_heads;
  const int64_t blocks = ceil_div(q.rows * group, kQueries);
  parallel_for(key_heads * blocks, 1, [&](int64_t i, int64_t /*end*/) HWY_ATTR {
    const int64_t h = i / blocks;
    attend_many(q, Head(cache, capacity, h), h * group * dim, group, i % blocks * kQueries,
                position, window, y);
  });
}

}  // namespace propane::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace propane::kernels {

HWY_EXPORT(attend_to_cache);
HWY_EXPORT(attend_token);

void cached_attention(const Matrix& q, const Matrix& cache, int64_t capacity, int64_t position,
                      int64_t window, const Matrix& y) {
  HWY_DYNAMIC_DISPATCH(attend_to_cache)(q, cache, capacity, position, window, y);
}

void decode_attention(const Matrix& q, const Matrix& cache, int64_t capacity, int64_t position,
                      int64_t window, const Matrix& y) {
  HWY_DYNAMIC_DISPATCH(attend_token)(q, cache, capacity, position, window, y);
}

}  // namespace propane::kernels
#endif
