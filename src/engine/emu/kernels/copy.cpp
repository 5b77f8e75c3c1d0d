#include "engine/emu/kernels/copy.h"

#include "base/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/emu/kernels/copy.cpp"
#include <hwy/foreach_target.h>
// This must follow foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace propane::engine::emu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// to[r][c] = from[c][r]
void transpose_block(const float* from, int64_t from_stride, float* to, int64_t to_stride,
                     int64_t rows, int64_t cols) {
  int64_t c = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::Full128<float> d;
  for (; rows % 4 == 0 && c + 4 <= cols; c += 4) {
    for (int64_t r = 0; r < rows; r += 4) {
      const float* in = from + c * from_stride + r;
      const auto v0 = hn::LoadU(d, in), v1 = hn::LoadU(d, in + from_stride);
      const auto v2 = hn::LoadU(d, in + 2 * from_stride), v3 = hn::LoadU(d, in + 3 * from_stride);
      const auto even_low = hn::InterleaveLower(d, v0, v2),
                 odd_low = hn::InterleaveLower(d, v1, v3);
      const auto even_up = hn::InterleaveUpper(d, v0, v2), odd_up = hn::InterleaveUpper(d, v1, v3);
      float* out = to + r * to_stride + c;
      hn::StoreU(hn::InterleaveLower(d, even_low, odd_low), d, out);
      hn::StoreU(hn::InterleaveUpper(d, even_low, odd_low), d, out + to_stride);
      hn::StoreU(hn::InterleaveLower(d, even_up, odd_up), d, out + 2 * to_stride);
      hn::StoreU(hn::InterleaveUpper(d, even_up, odd_up), d, out + 3 * to_stride);
    }
  }
#endif
  for (; c < cols; ++c) {
    for (int64_t r = 0; r < rows; ++r) to[r * to_stride + c] = from[c * from_stride + r];
  }
}

}  // namespace propane::engine::emu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace propane::engine::emu {

HWY_EXPORT(transpose_block);

Copy::Copy(const Shape& shape, const View& from, const View& to)
    : walk_(shape, {from.strides, to.strides}), from_offset_(from.offset), to_offset_(to.offset) {
  std::vector<Walk::Axis> outer = walk_.axes();
  const Walk::Axis cols = outer.back();
  outer.pop_back();
  const auto found = std::ranges::find_if(outer, [](const auto& a) { return a.strides[0] == 1; });
  if (found == outer.end() || cols.strides[0] <= 1 || cols.strides[1] != 1) return;
  const Walk::Axis rows = *found;
  outer.erase(found);
  transposition_ = Transposition{Walk(outer), rows, cols};
}

void Copy::run(const float* from, float* to) const {
  from += from_offset_;
  to += to_offset_;
  if (transposition_) {
    // So few rows stay in the first-level cache even if they all map to one set.
    constexpr int64_t kBand = 8;
    const Transposition& t = *transposition_;
    const int64_t bands = ceil_div(t.rows.size, kBand);
    const int64_t grain = ceil_div(kElementsPerTask, kBand * t.cols.size);
    parallel_for(t.matrices.elements() * bands, grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const Walk::Offsets at = t.matrices.offsets_of(i / bands);
        const int64_t row = i % bands * kBand;
        HWY_DYNAMIC_DISPATCH(transpose_block)
        (from + at[0] + row, t.cols.strides[0], to + at[1] + row * t.rows.strides[1],
         t.rows.strides[1], std::min(kBand, t.rows.size - row), t.cols.size);
      }
    });
    return;
  }
  const Walk::Offsets step = walk_.run_strides();
  parallel_for(walk_.elements(), 2 * kElementsPerTask, [&](int64_t begin, int64_t end) {
    for (Walk::Cursor run(walk_, begin, end); run.next();) {
      const float* in = from + run.offsets[0];
      float* out = to + run.offsets[1];
      if (step[0] == 1 && step[1] == 1) {
        std::copy_n(in, run.length, out);
      } else {
        for (int64_t i = 0; i < run.length; ++i) out[i * step[1]] = in[i * step[0]];
      }
    }
  });
}

}  // namespace propane::engine::emu
#endif
