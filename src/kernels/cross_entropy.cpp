#include "kernels/cross_entropy.h"

#include <cmath>

#include "kernels/rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cross_entropy.cpp"
#include <hwy/foreach_target.h>
// This must follow foreach_target.h.
#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace propane::kernels::HWY_NAMESPACE {

void loss_row(const Matrix& logits, int64_t r, int32_t target, float* loss, float* log_sum,
              float* hit) {
  const Row row(logits, r);
  const float most = largest(row, logits.cols);
  V sum = splat(0), poison = splat(0);
  each_vector(logits.cols, [&](int64_t i, int64_t n) HWY_ATTR {
    const V x = row.load(i, n);
    sum = hn::Add(sum, first_lanes(exp_of(hn::Sub(x, splat(most))), n, splat(0)));
    poison = hn::MulAdd(x, splat(0), poison);  // exp_of would hide a logit that is not finite.
  });
  *log_sum = most + std::log(sum_of(sum)) + sum_of(poison);
  const float wanted = hn::GetLane(row.load(target, 1));
  *loss = *log_sum - wanted;
  *hit = wanted == most && largest(row, target) < most ? 1 : 0;
}

void loss_grad_row(const Matrix& logits, int64_t r, int32_t target, float log_sum, float weight,
                   const Matrix& d_logits) {
  const Row in(logits, r), out(d_logits, r);
  const V hit = exp_of(hn::Sub(in.load(target, 1), splat(log_sum)));
  each_vector(logits.cols, [&](int64_t i, int64_t n) HWY_ATTR {
    out.store(hn::Mul(exp_of(hn::Sub(in.load(i, n), splat(log_sum))), splat(weight)), i, n);
  });
  out.store(hn::Mul(hn::Sub(hit, splat(1)), splat(weight)), target, 1);
}

}  // namespace propane::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace propane::kernels {

HWY_EXPORT(loss_row);
HWY_EXPORT(loss_grad_row);

void cross_entropy(const Matrix& logits, const int32_t* targets, float* losses, float* log_sums,
                   float* hits) {
  for_each_row(logits, [&](int64_t r) {
    losses[r] = log_sums[r] = hits[r] = 0;
    if (targets[r] < 0) return;
    HWY_DYNAMIC_DISPATCH(loss_row)(logits, r, targets[r], &losses[r], &log_sums[r], &hits[r]);
  });
}

void cross_entropy_grad(const Matrix& logits, const int32_t* targets, const float* log_sums,
                        const float* weights, const Matrix& d_logits) {
  for_each_row(logits, [&](int64_t r) {
    if (targets[r] < 0) {
      std::memset(d_logits.at(r), 0, d_logits.cols * size_of(d_logits.dtype));
    } else {
      HWY_DYNAMIC_DISPATCH(loss_grad_row)(logits, r, targets[r], log_sums[r], weights[r], d_logits);
    }
  });
}

}  // namespace propane::kernels
#endif
