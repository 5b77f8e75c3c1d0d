// Dot products of four int8 pairs a lane, which Highway 1.0 lacks. Included once for each target.
#if defined(PROPANE_KERNELS_INT8_DOT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef PROPANE_KERNELS_INT8_DOT_INL_H_
#undef PROPANE_KERNELS_INT8_DOT_INL_H_
#else
#define PROPANE_KERNELS_INT8_DOT_INL_H_
#endif

#include <cstdint>
#include <cstring>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace propane::kernels::HWY_NAMESPACE {

HWY_INLINE Ints splat_quad(const int8_t* quad) {
  int32_t word = 0;
  std::memcpy(&word, quad, sizeof(word));
  return hn::Set(kInts, word);
}

// WeightQuads holds four weights for each lane. add_dots(x, sums) adds to each lane the products
// of x[0..3] with its weights, each plus kWeightBias. All values are within 127 of zero.
// Of two x86 targets, the newer has the lower number.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL

inline constexpr int32_t kWeightBias = 128;  // VNNI takes one unsigned operand.

class WeightQuads {
 public:
  HWY_INLINE explicit WeightQuads(const int8_t* w)
      : biased_(_mm512_xor_si512(_mm512_loadu_si512(w), _mm512_set1_epi8(-128))) {}
  HWY_INLINE Ints add_dots(const int8_t* x, Ints sums) const {
    // We avoid the intrinsic: Highway 1.0 tests for this instruction, but enables its 256-bit twin.
    asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(biased_), "v"(splat_quad(x).raw));
    return sums;
  }

 private:
  __m512i biased_;
};

#elif HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3

inline constexpr int32_t kWeightBias = 0;

// Pairs are summed in 16 bits, which a bias would overflow. So the weight's sign moves to x.
class WeightQuads {
 public:
  HWY_INLINE explicit WeightQuads(const int8_t* w)
      : sizes_(_mm512_abs_epi8(_mm512_loadu_si512(w))),
        negative_(_mm512_movepi8_mask(_mm512_loadu_si512(w))) {}
  HWY_INLINE Ints add_dots(const int8_t* x, Ints sums) const {
    const __m512i quad = splat_quad(x).raw;
    const __m512i pairs = _mm512_maddubs_epi16(
        sizes_, _mm512_mask_sub_epi8(quad, negative_, _mm512_setzero_si512(), quad));
    return hn::Add(sums, Ints{_mm512_madd_epi16(pairs, _mm512_set1_epi16(1))});
  }

 private:
  __m512i sizes_;
  __mmask64 negative_;
};

#elif HWY_TARGET == HWY_AVX2

inline constexpr int32_t kWeightBias = 0;

class WeightQuads {
 public:
  HWY_INLINE explicit WeightQuads(const int8_t* w)
      : signs_(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(w))),
        sizes_(_mm256_abs_epi8(signs_)) {}
  HWY_INLINE Ints add_dots(const int8_t* x, Ints sums) const {
    const __m256i pairs = _mm256_maddubs_epi16(sizes_, _mm256_sign_epi8(splat_quad(x).raw, signs_));
    return hn::Add(sums, Ints{_mm256_madd_epi16(pairs, _mm256_set1_epi16(1))});
  }

 private:
  __m256i signs_, sizes_;
};

#elif HWY_ARCH_ARM_A64 && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128

inline constexpr int32_t kWeightBias = 0;

class WeightQuads {
 public:
  HWY_INLINE explicit WeightQuads(const int8_t* w) : weights_(vld1q_s8(w)) {}
  HWY_INLINE Ints add_dots(const int8_t* x, Ints sums) const {
    const int8x16_t quad = vreinterpretq_s8_s32(splat_quad(x).raw);
#ifdef __ARM_FEATURE_DOTPROD  // Every Apple chip has it.
    return Ints(vdotq_s32(sums.raw, weights_, quad));
#else
    const int16x8_t pairs = vpaddq_s16(vmull_s8(vget_low_s8(weights_), vget_low_s8(quad)),
                                       vmull_high_s8(weights_, quad));
    return Ints(vpadalq_s16(sums.raw, pairs));
#endif
  }

 private:
  int8x16_t weights_;
};

#else

inline constexpr int32_t kWeightBias = 0;

class WeightQuads {
 public:
  explicit WeightQuads(const int8_t* w) : weights_(w) {}
  HWY_NOINLINE Ints add_dots(const int8_t* x, Ints sums) const {
    int32_t dots[kLanes] = {};
    for (int64_t i = 0; i < 4 * kLanes; ++i) dots[i / 4] += weights_[i] * x[i % 4];
    return hn::Add(sums, hn::LoadU(kInts, dots));
  }

 private:
  const int8_t* weights_;
};

#endif

}  // namespace propane::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
