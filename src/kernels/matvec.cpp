#include "kernels/matvec.h"

#include "kernels/scratch.h"
#include "kernels/stream.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/matvec.cpp"
#include <hwy/foreach_target.h>
// This must follow foreach_target.h.
#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace propane::kernels::HWY_NAMESPACE {

// Takes `kStreams` rows of w against `kTokens` rows of x at a time. The type is a constant, so that
// each load is compiled for it alone.
template <DType kType, int kStreams, int kTokens>
HWY_INLINE void dot_tiles(const Matrix& x, const Matrix& w, const Matrix& y, int64_t begin,
                          int64_t end) {
  constexpr int64_t kBytes = size_of(kType), kLine = 64 / kBytes;
  const Streams streams(begin, end, kStreams);
  // Each pass over these rows fetches its share of the next, so that memory is never idle.
  const int64_t passes = ceil_div(x.rows, kTokens), pace = 64 / passes;
  for (int64_t step = 0; step < streams.steps; ++step) {
    std::byte* rows[kStreams];
    PROPANE_UNROLL
    for (int s = 0; s < kStreams; ++s) rows[s] = static_cast<std::byte*>(w.at(streams.at(s, step)));
    int64_t ahead = passes > 1 ? w.stride * kBytes : 0;
    for (int64_t first = 0; first < x.rows; first += kTokens) {
      const auto token = [&](int t) { return std::min(first + t, x.rows - 1); };
      const float* inputs[kTokens];
      V sums[kTokens][kStreams];
      PROPANE_UNROLL
      for (int t = 0; t < kTokens; ++t) {
        inputs[t] = static_cast<const float*>(x.data) + token(t) * x.stride;
        PROPANE_UNROLL
        for (V& sum : sums[t]) sum = splat(0);
      }
      each_vector(w.cols, [&](int64_t i, int64_t n) HWY_ATTR {
        if (i % kLine == 0) {
          PROPANE_UNROLL
          for (const std::byte* row : rows) prefetch_after(row, ahead);
          ahead += pace;
        }
        V weights[kStreams];
        PROPANE_UNROLL
        for (int s = 0; s < kStreams; ++s) weights[s] = Row(rows[s], kType).load(i, n);
        PROPANE_UNROLL
        for (int t = 0; t < kTokens; ++t) {
          const V input = Row(inputs[t]).load(i, n);
          PROPANE_UNROLL
          for (int s = 0; s < kStreams; ++s) sums[t][s] = hn::MulAdd(input, weights[s], sums[t][s]);
        }
      });
      PROPANE_UNROLL
      for (int t = 0; t < kTokens; ++t) {
        float* out = static_cast<float*>(y.data) + token(t) * y.stride;
        PROPANE_UNROLL
        for (int s = 0; s < kStreams; ++s) out[streams.at(s, step)] = sum_of(sums[t][s]);
      }
    }
  }
}

template <DType kType>
HWY_NOINLINE HWY_FLATTEN void dot_rows_of(const Matrix& x, const Matrix& w, const Matrix& y,
                                          int64_t begin, int64_t end) {
  if (x.rows == 1) return dot_tiles<kType, 8, 1>(x, w, y, begin, end);
  // The sums and the weights fill the registers, of which AVX2 has half as many as the others.
  dot_tiles<kType, HWY_TARGET == HWY_AVX2 ? 3 : 6, 4>(x, w, y, begin, end);
}

void dot_rows(const Matrix& x, const Matrix& w, const Matrix& y, int64_t begin, int64_t end) {
  if (w.dtype == DType::kBF16) return dot_rows_of<DType::kBF16>(x, w, y, begin, end);
  if (w.dtype == DType::kF16) return dot_rows_of<DType::kF16>(x, w, y, begin, end);
  dot_rows_of<DType::kF32>(x, w, y, begin, end);
}

}  // namespace propane::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace propane::kernels {

HWY_EXPORT(dot_rows);

void matvec(const Matrix& x, const Matrix& w, const Matrix& y, Write write) {
  thread_local Scratch for_x, for_y;
  const auto wide = [](const Matrix& m, Scratch& scratch) {
    return Matrix{scratch.get(m.rows * m.cols), DType::kF32, m.rows, m.cols, m.cols};
  };
  const Matrix in = x.dtype == DType::kF32 ? x : wide(x, for_x);
  const Matrix out = y.dtype == DType::kF32 && write == Write::kAssign ? y : wide(y, for_y);
  if (in.data != x.data) convert(x, in);
  for_long_ranges(w.rows, w.cols * size_of(w.dtype), [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(dot_rows)(in, w, out, begin, end);
  });
  if (out.data != y.data) convert(out, y, 1, write);
}

}  // namespace propane::kernels
#endif
