#include "kernels/matvec.h"

#include "kernels/convert.h"
#include "kernels/scratch.h"
#include "kernels/stream.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/matvec.cpp"
#include <hwy/foreach_target.h>
// This must follow foreach_target.h.
#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace propane::kernels::HWY_NAMESPACE {

// The type is a constant, so that each load is compiled for it alone.
template <DType kType>
HWY_INLINE void dot_rows_of(const float* x, const Matrix& w, float* y, int64_t begin, int64_t end) {
  constexpr int kStreams = 8;
  constexpr int64_t kLine = 64 / size_of(kType);
  const Streams streams(begin, end, kStreams);
  for (int64_t step = 0; step < streams.steps; ++step) {
    void* rows[kStreams];
    V sums[kStreams];
    PROPANE_UNROLL
    for (int s = 0; s < kStreams; ++s) {
      rows[s] = w.at(streams.at(s, step));
      sums[s] = splat(0);
    }
    each_vector(w.cols, [&](int64_t i, int64_t n) HWY_ATTR {
      if (i % kLine == 0) {
        PROPANE_UNROLL
        for (void* row : rows) prefetch_after(Matrix{row, kType}.at(0, i));
      }
      const V input = Row(x).load(i, n);
      PROPANE_UNROLL
      for (int s = 0; s < kStreams; ++s) {
        sums[s] = hn::MulAdd(input, Row({rows[s], kType}, 0).load(i, n), sums[s]);
      }
    });
    PROPANE_UNROLL
    for (int s = 0; s < kStreams; ++s) y[streams.at(s, step)] = sum_of(sums[s]);
  }
}

HWY_FLATTEN void dot_rows(const float* x, const Matrix& w, float* y, int64_t begin, int64_t end) {
  if (w.dtype == DType::kBF16) return dot_rows_of<DType::kBF16>(x, w, y, begin, end);
  if (w.dtype == DType::kF16) return dot_rows_of<DType::kF16>(x, w, y, begin, end);
  dot_rows_of<DType::kF32>(x, w, y, begin, end);
}

}  // namespace propane::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace propane::kernels {

HWY_EXPORT(dot_rows);

void matvec(const Matrix& x, const Matrix& w, const Matrix& y) {
  thread_local Scratch scratch;
  const auto widened = [&](const Matrix& m, int64_t offset) {
    if (m.dtype == DType::kF32) return m;
    return Matrix{scratch.get(x.cols + y.cols) + offset, DType::kF32, 1, m.cols, m.cols};
  };
  const Matrix in = widened(x, 0), out = widened(y, x.cols);
  if (in.data != x.data) convert(x, in);
  for_long_ranges(w.rows, w.cols * size_of(w.dtype), [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(dot_rows)
    (static_cast<const float*>(in.data), w, static_cast<float*>(out.data), begin, end);
  });
  if (out.data != y.data) convert(out, y);
}

}  // namespace propane::kernels
#endif
