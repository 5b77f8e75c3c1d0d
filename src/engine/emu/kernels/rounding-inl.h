// Rounding fp32 lanes to fp16 as the engine does. Highway includes this once for each target.
#if defined(PROPANE_ENGINE_EMU_ROUNDING_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef PROPANE_ENGINE_EMU_ROUNDING_INL_H_
#undef PROPANE_ENGINE_EMU_ROUNDING_INL_H_
#else
#define PROPANE_ENGINE_EMU_ROUNDING_INL_H_
#endif

#include <limits>

#include "engine/emu/kernels/arithmetic.h"
#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace propane::engine::emu::HWY_NAMESPACE {

using namespace kernels::HWY_NAMESPACE;

using Ints = hn::RebindToSigned<Floats>;
using I = hn::Vec<Ints>;
inline constexpr Ints kI;
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

HWY_INLINE I bits_of(V v) { return hn::BitCast(kI, v); }
HWY_INLINE V from_bits(I bits) { return hn::BitCast(kD, bits); }
HWY_INLINE V splat_bits(int32_t bits) { return from_bits(hn::Set(kI, bits)); }
HWY_INLINE V clamp(V v, float low, float high) {
  return hn::Min(hn::Max(v, splat(low)), splat(high));
}
// Returns the largest power of two that is at most |v|.
HWY_INLINE V binade_of(V v) { return hn::And(v, splat_bits(0x7F800000)); }

// Rounds to the nearest fp16 number. NaN and -0 both become +0.
class Rounder {
 public:
  HWY_INLINE explicit Rounder(const Arithmetic& arithmetic)
      : tie_break_(splat_bits(arithmetic.ties_away ? 1 : 0)), unrounded_(arithmetic.unrounded) {}

  HWY_INLINE V operator()(V x) const {
    const auto is_number = hn::Eq(x, x);
    if (HWY_UNLIKELY(unrounded_)) return hn::IfThenElseZero(is_number, x);
    // fp32's last bit, far below fp16's, moves a tie and nothing else.
    const V size = hn::Or(hn::Min(hn::Abs(x), splat(0x1p16F)), tie_break_);
    // Beside this number, fp32 has the spacing that fp16 has at `size`.
    const V shift = hn::Mul(hn::Max(binade_of(size), splat(0x1p-14F)), splat(0x1p13F));
    const V rounded = hn::CopySignToAbs(hn::Sub(hn::Add(size, shift), shift), x);
    // Scaling up and back makes 2^16 overflow, and the added zero takes the sign off -0.
    const V high = hn::Mul(rounded, splat(0x1p112F));
    return hn::IfThenElseZero(is_number, hn::MulAdd(high, splat(0x1p-112F), hn::Zero(kD)));
  }

 private:
  V tie_break_;
  bool unrounded_;
};

}  // namespace propane::engine::emu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
