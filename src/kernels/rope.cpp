#include "kernels/rope.h"

#include <cmath>

#include "kernels/rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/rope.cpp"
#include <hwy/foreach_target.h>
// This must follow foreach_target.h.
#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace propane::kernels::HWY_NAMESPACE {

void rotate_row(const Matrix& x, const Matrix& y, int64_t r, const float* turn, int64_t pairs,
                float sign) {
  const Row cosines(turn), sines(turn + pairs);
  for (int64_t col = 0; col < x.cols; col += 2 * pairs) {
    const Row in(x, r, col), out(y, r, col);
    each_vector(pairs, [&](int64_t i, int64_t n) HWY_ATTR {
      const V c = cosines.load(i, n), s = hn::Mul(sines.load(i, n), splat(sign));
      const V low = in.load(i, n), high = in.load(pairs + i, n);
      out.store(hn::NegMulAdd(high, s, hn::Mul(low, c)), i, n);
      out.store(hn::MulAdd(low, s, hn::Mul(high, c)), pairs + i, n);
    });
  }
}

}  // namespace propane::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace propane::kernels {

HWY_EXPORT(rotate_row);

RopeTable::RopeTable(std::span<const float> frequencies, int64_t positions)
    : pairs_(static_cast<int64_t>(frequencies.size())), turns_(2 * pairs_ * positions) {
  for (int64_t p = 0; p < positions; ++p) {
    for (int64_t i = 0; i < pairs_; ++i) {
      const float angle = static_cast<float>(p) * frequencies[i];
      turns_[2 * p * pairs_ + i] = std::cos(angle);
      turns_[(2 * p + 1) * pairs_ + i] = std::sin(angle);
    }
  }
}

void RopeTable::rotate(const Matrix& x, const int32_t* positions, bool inverse,
                       const Matrix& y) const {
  for_each_row(x, [&](int64_t r) {
    const float* turn = &turns_[2 * pairs_ * positions[r]];
    HWY_DYNAMIC_DISPATCH(rotate_row)(x, y, r, turn, pairs_, inverse ? -1.0F : 1.0F);
  });
}

}  // namespace propane::kernels
#endif
