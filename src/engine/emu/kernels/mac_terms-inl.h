// Steps 1 to 3 of the rule in mac.h, on vectors, in two forms that give the same bits. Everything
// is counted in units of 2^-16. Highway includes this once for each target.
#if defined(PROPANE_ENGINE_EMU_MAC_TERMS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef PROPANE_ENGINE_EMU_MAC_TERMS_INL_H_
#undef PROPANE_ENGINE_EMU_MAC_TERMS_INL_H_
#else
#define PROPANE_ENGINE_EMU_MAC_TERMS_INL_H_
#endif

#include <bit>

#include "engine/emu/kernels/rounding-inl.h"

HWY_BEFORE_NAMESPACE();
namespace propane::engine::emu::HWY_NAMESPACE {

inline constexpr float kCeilingUnits = 0x1p31F;
inline constexpr float kSmallUnits = 0x1p22F;
inline constexpr int kLostGap = 12;  // This is a gap between exponents, in a group of four.

// Step 1 keeps a b if |b| is at least this result. It is never 0, so b = 0 is dropped.
HWY_INLINE V least_partner(V a) {
  const V binade = hn::Max(binade_of(a), splat(0x1p-14F));
  const V least = from_bits(hn::Sub(hn::Set(kI, (2 * 127 - 16) << 23), bits_of(binade)));
  return hn::IfThenElse(hn::Gt(least, splat(0x1p-14F)), least, splat(0x1p-24F));
}

// Rounds toward zero. Highway's own conversion spends three more instructions on saturating.
HWY_INLINE I truncate(V v) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  return I{_mm512_cvttps_epi32(v.raw)};
#elif HWY_ARCH_X86 && HWY_TARGET == HWY_AVX2
  return I{_mm256_cvttps_epi32(v.raw)};
#else
  return hn::ConvertTo(kI, v);
#endif
}

// This form takes products below kSmallUnits, and sums that cannot overflow. One fused multiply-add
// rounds a product: beside kShift, fp32's spacing is 1.
template <int kGroup>
class SmallTerms {
 public:
  explicit SmallTerms(int32_t* /*fault*/) {}

  [[nodiscard]] HWY_INLINE V product(V a, V least, V b) const {
    // A product has 22 bits, so setting the 24th of b moves a tie away from zero, and nothing else.
    const V kept = hn::IfThenElseZero(hn::Ge(hn::Abs(b), least), hn::Or(b, splat_bits(1)));
    const V shifted = hn::MulAdd(a, kept, splat(kShift));
    return kGroup == 1 ? shifted : hn::Sub(shifted, splat(kShift));
  }

  // Four such products sum to an integer that fp32 holds.
  [[nodiscard]] HWY_INLINE V add_lossy(V x, V y) const {
    const I gap = hn::Sub(bits_of(binade_of(x)), bits_of(binade_of(y)));
    const auto x_lost = hn::RebindMask(kD, hn::Lt(gap, hn::Set(kI, -((kLostGap - 1) << 23))));
    const auto y_lost = hn::RebindMask(kD, hn::Gt(gap, hn::Set(kI, (kLostGap - 1) << 23)));
    return hn::Add(hn::IfThenZeroElse(x_lost, x), hn::IfThenZeroElse(y_lost, y));
  }

  [[nodiscard]] HWY_INLINE I accumulate(I sum, V term) const {
    return hn::Add(sum, kGroup == 1 ? bits_of(term) : truncate(term));
  }

  // Returns what `count` products leave in a sum besides themselves, modulo 2^32.
  static HWY_INLINE I bias(int64_t count) {
    const uint32_t each = kGroup == 1 ? std::bit_cast<uint32_t>(kShift) : 0;
    return hn::Set(kI, static_cast<int32_t>(each * static_cast<uint32_t>(count)));
  }

 private:
  static constexpr float kShift = 0x1.8p23F;
};

// This form takes any products. With kWatches, `fault` gets the sign of a lane's first overflow.
template <bool kWatches>
class AnyTerms {
 public:
  explicit AnyTerms(int32_t* fault) : fault_(fault) {}

  [[nodiscard]] HWY_INLINE I product(V a, V least, V b) const {
    const V half = hn::Xor(hn::CopySignToAbs(splat(0.5F), b), hn::And(a, hn::SignBit(kD)));
    const V pushed = hn::MulAdd(a, b, half);
    if constexpr (kWatches) {
      note(hn::RebindMask(kI, hn::Ge(hn::Abs(pushed), splat(kCeilingUnits))), bits_of(pushed));
    }
    return hn::IfThenElseZero(hn::RebindMask(kI, hn::Ge(hn::Abs(b), least)), truncate(pushed));
  }

  [[nodiscard]] HWY_INLINE I add_lossy(I x, I y) const {
    const auto unless_dwarfed = [](I v, I other) HWY_ATTR {
      // p's top bit is above q's exactly when (p & ~q) > q.
      const I q = hn::Abs(v), p = hn::ShiftRight<kLostGap - 1>(hn::Abs(other));
      return hn::IfThenZeroElse(hn::Gt(hn::AndNot(q, p), q), v);
    };
    return accumulate(unless_dwarfed(x, y), unless_dwarfed(y, x));
  }

  [[nodiscard]] HWY_INLINE I accumulate(I sum, I term) const {
    const I total = hn::Add(sum, term);
    if constexpr (kWatches) {
      const I wrapped = hn::And(hn::Xor(sum, total), hn::Xor(term, total));
      // -2^31 does not wrap, but it is the one number whose magnitude comes out negative.
      note(hn::Lt(hn::Or(wrapped, hn::Abs(total)), hn::Zero(kI)), term);
    }
    return total;
  }

  static HWY_INLINE I bias(int64_t /*count*/) { return hn::Zero(kI); }

 private:
  HWY_INLINE void note(hn::Mask<Ints> overflowed, I cause) const {
    const I fault = hn::Load(kI, fault_);
    const auto first = hn::And(overflowed, hn::Eq(fault, hn::Zero(kI)));
    hn::Store(hn::IfThenElse(first, cause, fault), kI, fault_);
  }

  int32_t* fault_;
};

// This form replaces the rule: a sum holds the bits of an fp32 number.
struct WideTerms {
  struct Factors {
    V a, b;
  };

  explicit WideTerms(int32_t* /*fault*/) {}
  static HWY_INLINE Factors product(V a, V /*least*/, V b) { return {a, b}; }
  static HWY_INLINE I accumulate(I sum, const Factors& term) {
    return bits_of(hn::MulAdd(term.a, term.b, from_bits(sum)));
  }
  static HWY_INLINE I bias(int64_t /*count*/) { return hn::Zero(kI); }
};

}  // namespace propane::engine::emu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
