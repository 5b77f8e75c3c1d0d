// Loads and stores of any element type as fp32 lanes. Highway includes this once for each target.
#if defined(PROPANE_KERNELS_SIMD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef PROPANE_KERNELS_SIMD_INL_H_
#undef PROPANE_KERNELS_SIMD_INL_H_
#else
#define PROPANE_KERNELS_SIMD_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cfloat>
#include <cstring>

#include "kernels/matrix.h"

HWY_BEFORE_NAMESPACE();
namespace propane::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using V = hn::Vec<Floats>;
inline constexpr Floats kD;
using Ints = hn::Vec<hn::RebindToSigned<Floats>>;
inline constexpr hn::RebindToSigned<Floats> kInts;
// SVE, whose width is not known when compiling, is turned off in cmake/dependencies.cmake.
inline constexpr int64_t kLanes = hn::MaxLanes(kD);

HWY_INLINE V splat(float value) { return hn::Set(kD, value); }
HWY_INLINE float sum_of(V v) { return hn::GetLane(hn::SumOfLanes(kD, v)); }
HWY_INLINE float max_of(V v) { return hn::GetLane(hn::MaxOfLanes(kD, v)); }

// A run of elements. A load of fewer than kLanes fills the other lanes with zero.
class Row {
 public:
  Row(const Matrix& m, int64_t row, int64_t col = 0) : data_(m.at(row, col)), dtype_(m.dtype) {}
  Row(void* data, DType dtype) : data_(data), dtype_(dtype) {}
  explicit Row(const float* data) : data_(const_cast<float*>(data)), dtype_(DType::kF32) {}

  [[nodiscard]] HWY_INLINE V load(int64_t i, int64_t count = kLanes) const {
    return count == kLanes ? load_whole(data_, i, dtype_) : load_part(data_, i, dtype_, count);
  }
  HWY_INLINE void store(V v, int64_t i, int64_t count = kLanes) const {
    count == kLanes ? store_whole(v, data_, i, dtype_) : store_part(v, data_, i, dtype_, count);
  }

 private:
  // On these targets Highway 1.0 truncates to fp16 and knows no infinity.
  static constexpr bool kPortable = HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128;
  using Halves = hn::Rebind<hwy::float16_t, Floats>;
  using Brains = hn::Rebind<hwy::bfloat16_t, Floats>;

  static HWY_INLINE V load_whole(const void* data, int64_t i, DType dtype) {
    if (dtype == DType::kF32) return hn::LoadU(kD, static_cast<const float*>(data) + i);
    if (dtype == DType::kBF16) {
      return hn::PromoteTo(kD, hn::LoadU(Brains(), static_cast<const hwy::bfloat16_t*>(data) + i));
    }
    if constexpr (kPortable) {
      float wide[kLanes];
      std::transform(static_cast<const uint16_t*>(data) + i,
                     static_cast<const uint16_t*>(data) + i + kLanes, wide, from_f16);
      return hn::LoadU(kD, wide);
    }
    return hn::PromoteTo(kD, hn::LoadU(Halves(), static_cast<const hwy::float16_t*>(data) + i));
  }

  static HWY_INLINE void store_whole(V v, void* data, int64_t i, DType dtype) {
    if (dtype == DType::kF32) {
      hn::StoreU(v, kD, static_cast<float*>(data) + i);
    } else if (dtype == DType::kBF16) {
      // We round here, because Highway 1.0 truncates.
      const auto bits = hn::BitCast(kInts, v);
      const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(kInts, 1));
      const auto high = hn::ShiftRight<16>(hn::Add(bits, hn::Add(odd, hn::Set(kInts, 0x7FFF))));
      const hn::Rebind<int16_t, Floats> shorts;
      hn::StoreU(hn::DemoteTo(shorts, high), shorts, static_cast<int16_t*>(data) + i);
    } else if constexpr (kPortable) {
      float wide[kLanes];
      hn::StoreU(v, kD, wide);
      std::transform(wide, wide + kLanes, static_cast<uint16_t*>(data) + i, to_f16);
    } else {
      hn::StoreU(hn::DemoteTo(Halves(), v), Halves(), static_cast<hwy::float16_t*>(data) + i);
    }
  }

  static HWY_NOINLINE V load_part(const void* data, int64_t i, DType dtype, int64_t count) {
    HWY_ALIGN float staged[kLanes] = {};
    const size_t size = size_of(dtype);
    std::memcpy(staged, static_cast<const std::byte*>(data) + i * size, count * size);
    asm volatile("" : : "r"(staged) : "memory");  // The load may read it as another type.
    return load_whole(staged, 0, dtype);
  }

  static HWY_NOINLINE void store_part(V v, void* data, int64_t i, DType dtype, int64_t count) {
    HWY_ALIGN float staged[kLanes];
    store_whole(v, staged, 0, dtype);
    const size_t size = size_of(dtype);
    std::memcpy(static_cast<std::byte*>(data) + i * size, staged, count * size);
  }

  void* data_;
  DType dtype_;
};

// Calls body(i, count) for each vector of [0, length). Only the last count may be under kLanes.
// GCC inlines a long body only if the caller is marked HWY_FLATTEN.
template <class Body>
HWY_INLINE HWY_FLATTEN void each_vector(int64_t length, const Body& body) {
  int64_t i = 0;
  for (; i + kLanes <= length; i += kLanes) body(i, kLanes);
  if (i < length) body(i, length - i);
}

// Returns `v` in the first `count` lanes and `rest` in the others.
HWY_INLINE V first_lanes(V v, int64_t count, V rest) {
  return count == kLanes ? v : hn::IfThenElse(hn::FirstN(kD, count), v, rest);
}

HWY_INLINE float dot(Row a, Row b, int64_t length) {
  // Four sums hide the latency of the multiply-add.
  V s0 = splat(0), s1 = s0, s2 = s0, s3 = s0;
  int64_t i = 0;
  for (; i + 4 * kLanes <= length; i += 4 * kLanes) {
    s0 = hn::MulAdd(a.load(i), b.load(i), s0);
    s1 = hn::MulAdd(a.load(i + kLanes), b.load(i + kLanes), s1);
    s2 = hn::MulAdd(a.load(i + 2 * kLanes), b.load(i + 2 * kLanes), s2);
    s3 = hn::MulAdd(a.load(i + 3 * kLanes), b.load(i + 3 * kLanes), s3);
  }
  each_vector(length - i, [&](int64_t j, int64_t n) HWY_ATTR {
    s0 = hn::MulAdd(a.load(i + j, n), b.load(i + j, n), s0);
  });
  return sum_of(hn::Add(hn::Add(s0, s1), hn::Add(s2, s3)));
}

// The row must not be empty.
HWY_INLINE float largest(Row row, int64_t length) {
  V most = splat(-FLT_MAX);
  each_vector(length, [&](int64_t i, int64_t n)
                          HWY_ATTR { most = hn::Max(most, first_lanes(row.load(i, n), n, most)); });
  return max_of(most);
}

// Returns e^x to about one unit in the last place for x up to 88, and exactly 0 below -87.
HWY_INLINE V exp_of(V x) {
  const V held = hn::Min(hn::Max(x, splat(-87.0F)), splat(88.0F));
  const auto power = hn::NearestInt(hn::Mul(held, splat(1.44269504F)));
  const V n = hn::ConvertTo(kD, power);
  // ln 2 is split in two, with a first part so short that its product with n is exact.
  const V r = hn::NegMulAdd(n, splat(-2.12194440e-4F), hn::NegMulAdd(n, splat(0.693359375F), held));
  V series = splat(1.0F / 5040);
  series = hn::MulAdd(series, r, splat(1.0F / 720));
  series = hn::MulAdd(series, r, splat(1.0F / 120));
  series = hn::MulAdd(series, r, splat(1.0F / 24));
  series = hn::MulAdd(series, r, splat(1.0F / 6));
  series = hn::MulAdd(series, r, splat(0.5F));
  series = hn::MulAdd(hn::MulAdd(series, r, splat(1.0F)), r, splat(1.0F));
  const auto exponent = hn::Add(power, hn::Set(hn::RebindToSigned<Floats>(), 127));
  const V result = hn::Mul(series, hn::BitCast(kD, hn::ShiftLeft<23>(exponent)));
  return hn::IfThenZeroElse(hn::Lt(x, splat(-87.0F)), result);
}

}  // namespace propane::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
