// Copies and transpositions of a block. Included once for each target.
#if defined(PROPANE_KERNELS_COPY_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef PROPANE_KERNELS_COPY_INL_H_
#undef PROPANE_KERNELS_COPY_INL_H_
#else
#define PROPANE_KERNELS_COPY_INL_H_
#endif

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace propane::kernels::HWY_NAMESPACE {

#if HWY_TARGET != HWY_SCALAR
// Loads four floats from every fourth row. Shuffles stay within 128 bits, so the loads do the rest.
template <class D>
HWY_INLINE hn::Vec<D> load_quads(D d, const float* from, int64_t stride) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<D> half;
    const float* upper = from + static_cast<int64_t>(hn::MaxLanes(D()) / 2) * stride;
    return hn::Combine(d, load_quads(half, upper, stride), load_quads(half, from, stride));
  }
}
#endif

// Calls put(c, column c) for the kLanes columns of a square of kLanes rows.
template <class Put>
HWY_INLINE HWY_FLATTEN void each_column(const float* from, int64_t stride, const Put& put) {
#if HWY_TARGET == HWY_SCALAR
  put(0, hn::LoadU(kD, from + 0 * stride));
#else
  const hn::Repartition<uint64_t, Floats> pairs;
  for (int64_t c = 0; c < kLanes; c += 4) {
    const V r0 = load_quads(kD, from + c, stride), r1 = load_quads(kD, from + stride + c, stride);
    const V r2 = load_quads(kD, from + 2 * stride + c, stride);
    const V r3 = load_quads(kD, from + 3 * stride + c, stride);
    const auto low01 = hn::BitCast(pairs, hn::InterleaveLower(kD, r0, r1));
    const auto low23 = hn::BitCast(pairs, hn::InterleaveLower(kD, r2, r3));
    const auto high01 = hn::BitCast(pairs, hn::InterleaveUpper(kD, r0, r1));
    const auto high23 = hn::BitCast(pairs, hn::InterleaveUpper(kD, r2, r3));
    put(c, hn::BitCast(kD, hn::InterleaveLower(pairs, low01, low23)));
    put(c + 1, hn::BitCast(kD, hn::InterleaveUpper(pairs, low01, low23)));
    put(c + 2, hn::BitCast(kD, hn::InterleaveLower(pairs, high01, high23)));
    put(c + 3, hn::BitCast(kD, hn::InterleaveUpper(pairs, high01, high23)));
  }
#endif
}

// to = factor * from', on this thread. Whole squares of fp32 with no factor keep their bits.
inline void transpose_block(const Matrix& from, const Matrix& to, float factor = 1) {
  const bool plain = from.dtype == DType::kF32 && to.dtype == DType::kF32 && factor == 1;
  const int64_t from_stride = from.stride, to_stride = to.stride, width = from.cols;
  HWY_ALIGN float square[kLanes * kLanes] = {};
  for (int64_t row = 0; row < from.rows; row += kLanes) {
    const int64_t rows = std::min(kLanes, from.rows - row);
    int64_t col = 0;
    for (; plain && rows == kLanes && col + kLanes <= width; col += kLanes) {
      float* corner = static_cast<float*>(to.data) + col * to_stride + row;
      each_column(static_cast<float*>(from.data) + row * from_stride + col, from_stride,
                  [&](int64_t c, V v) HWY_ATTR { hn::StoreU(v, kD, corner + c * to_stride); });
    }
    for (; col < width; col += kLanes) {
      const int64_t cols = std::min(kLanes, width - col);
      const Row in(from, row, col), out(to, col, row);
      for (int64_t r = 0; r < rows; ++r) {
        hn::Store(hn::Mul(in.load(r * from_stride, cols), splat(factor)), kD, square + r * kLanes);
      }
      each_column(square, kLanes, [&](int64_t c, V v) HWY_ATTR {
        if (c < cols) out.store(v, c * to_stride, rows);
      });
    }
  }
}

// to = factor * from, on this thread.
inline HWY_FLATTEN void copy_block(const Matrix& from, const Matrix& to, float factor = 1) {
  const int64_t from_stride = from.stride, to_stride = to.stride, cols = from.cols;
  const auto copy = [&](Row in, Row out) HWY_ATTR __attribute__((always_inline)) {
    for (int64_t r = 0, rows = from.rows; r < rows; ++r) {
      each_vector(cols, [&](int64_t i, int64_t n) HWY_ATTR {
        out.store(hn::Mul(in.load(r * from_stride + i, n), splat(factor)), r * to_stride + i, n);
      });
    }
  };
  // The usual case is spelt out, so that its loop tests no type.
  if (from.dtype == DType::kF32 && to.dtype == DType::kF32) {
    copy(Row(static_cast<float*>(from.data)), Row(static_cast<float*>(to.data)));
  } else {
    copy(Row(from, 0), Row(to, 0));
  }
}

}  // namespace propane::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
