#include "runtime/cache_ops.h"

#include <algorithm>
#include <cmath>

#include "compiler/ane/scaling.h"

namespace propane::runtime {

using kernels::Matrix;

namespace {

// Padding has no slot in the cache, and attends to nothing.
Task attend(int layer, const Matrices& in, Matrix y, KvCache& cache) {
  return [=, &cache](const PassState& state) {
    const auto real = [&](const Matrix& m) { return m.row_range(0, state.tokens); };
    cache.append(layer, state.position, real(in[1]), real(in[2]));
    cache.attend(layer, state.position, real(in[0]), real(y));
    if (state.tokens < y.rows) kernels::fill_zero(y.row_range(state.tokens, y.rows - state.tokens));
  };
}

Task append(int layer, Matrix both, KvCache& cache) {
  return [=, &cache](const PassState& state) {
    const Matrix real = both.row_range(0, state.tokens);
    const int64_t width = both.cols / 2;
    cache.append(layer, state.position, real.col_range(0, width), real.col_range(width, width));
  };
}

Task write_mask(Matrix mask) {
  return [=](const PassState& state) {
    auto* row = static_cast<float*>(mask.data);
    std::fill(row, row + state.position, 0.0F);
    std::fill(row + state.position, row + mask.cols, compiler::kMasked);
  };
}

Task write_factors(const graph::Rope& rope, Matrix factors) {
  return [factors, frequencies = rope.frequencies()](const PassState& state) {
    const int64_t half = std::ssize(frequencies);
    for (int64_t r = 0; r < factors.rows; ++r) {
      auto* row = static_cast<float*>(factors.at(r));
      for (int64_t i = 0; i < half; ++i) {
        const float angle = static_cast<float>(state.position + r) * frequencies[i];
        row[i] = row[half + i] = std::cos(angle);
        row[3 * half + i] = std::sin(angle);
        row[2 * half + i] = -row[3 * half + i];
      }
    }
  };
}

}  // namespace

Task bind_cache_op(const graph::Op& op, const Matrices& in, const Matrices& out, KvCache& cache) {
  using namespace graph;
  if (is<CacheAppend>(op)) return append(std::get<CacheAppend>(op).layer, in[0], cache);
  if (is<CacheMask>(op)) return write_mask(out[0]);
  if (is<RopeFactors>(op)) return write_factors(std::get<RopeFactors>(op).rope, out[0]);
  return attend(std::get<CachedAttention>(op).layer, in, out[0], cache);
}

}  // namespace propane::runtime
