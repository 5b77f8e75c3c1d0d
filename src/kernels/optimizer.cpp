#include "kernels/optimizer.h"

#include <atomic>
#include <cmath>

#include "kernels/rows.h"
#include "kernels/scratch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/optimizer.cpp"
#include <hwy/foreach_target.h>
// This must follow foreach_target.h.
#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace propane::kernels::HWY_NAMESPACE {

Magnitudes measure_run(const float* values, int64_t count) {
  const Row row(values);
  V most = splat(0);
  each_vector(
      count, [&](int64_t i, int64_t n) HWY_ATTR { most = hn::Max(most, hn::Abs(row.load(i, n))); });
  return {dot(row, row, count), max_of(most)};
}

// The moments of a row that no token reaches decay into denormals, which some CPUs run slowly.
HWY_INLINE V flushed(V v) { return hn::IfThenZeroElse(hn::Lt(hn::Abs(v), splat(1e-36F)), v); }

HWY_FLATTEN float adamw_rows(const AdamW& u, const AdamWSlice& slice, float step_size, float spread,
                             int64_t begin, int64_t end) {
  const int64_t cols = slice.copy.cols;
  const V scale = splat(u.gradient_scale), keep = splat(1 - u.learning_rate * u.weight_decay);
  const V beta1 = splat(u.beta1), rest1 = splat(1 - u.beta1);
  const V beta2 = splat(u.beta2), rest2 = splat(1 - u.beta2);
  const V epsilon = splat(u.epsilon), copy_factor = splat(slice.copy_factor);
  const bool copies = slice.copy.data != nullptr;
  V most = splat(0);
  // Rows with no gaps are one run, which matters where they are narrower than a vector.
  const int64_t rows = !copies || slice.copy.stride == cols ? end - begin : 1;
  for (int64_t r = begin; r < end; r += rows) {
    const Row weights(slice.weights + r * cols), gradients(slice.gradients + r * cols);
    const Row firsts(slice.first_moments + r * cols), seconds(slice.second_moments + r * cols);
    const Row copy = copies ? Row(slice.copy, r) : weights;
    each_vector(rows * cols, [&](int64_t i, int64_t n) HWY_ATTR {
      const V g = hn::Mul(gradients.load(i, n), scale);
      const V m = hn::MulAdd(firsts.load(i, n), beta1, hn::Mul(g, rest1));
      const V v = hn::MulAdd(seconds.load(i, n), beta2, hn::Mul(hn::Mul(g, g), rest2));
      const V change = hn::Div(m, hn::MulAdd(hn::Sqrt(v), splat(spread), epsilon));
      const V w = hn::NegMulAdd(change, splat(step_size), hn::Mul(weights.load(i, n), keep));
      firsts.store(flushed(m), i, n);
      seconds.store(flushed(v), i, n);
      weights.store(w, i, n);
      if (copies) copy.store(hn::Mul(w, copy_factor), i, n);
      most = hn::Max(most, hn::Abs(w));
    });
  }
  return max_of(most);
}

}  // namespace propane::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace propane::kernels {

HWY_EXPORT(measure_run);
HWY_EXPORT(adamw_rows);

Magnitudes measure(std::span<const float> values) {
  constexpr int64_t kRun = 4096;  // A run stays in the L1 cache for its second reading.
  const auto count = static_cast<int64_t>(values.size());
  thread_local Scratch scratch;
  const std::span parts(scratch.get<Magnitudes>(ceil_div(count, kRun)), ceil_div(count, kRun));
  parallel_for(count, kRun, [&](int64_t begin, int64_t end) {
    parts[begin / kRun] = HWY_DYNAMIC_DISPATCH(measure_run)(&values[begin], end - begin);
  });
  Magnitudes total;
  for (const Magnitudes& part : parts) {
    total.sum_of_squares += part.sum_of_squares;
    total.largest = std::max(total.largest, part.largest);
  }
  return total;
}

float adamw(const AdamW& update, const AdamWSlice& slice) {
  const auto bias = [&](double beta) {
    return 1 - std::pow(beta, static_cast<double>(update.step));
  };
  const auto step_size = static_cast<float>(update.learning_rate / bias(update.beta1));
  const auto spread = static_cast<float>(1 / std::sqrt(bias(update.beta2)));
  std::atomic<float> most = 0;
  for_rows(slice.copy, [&](int64_t begin, int64_t end) {
    const float found =
        HWY_DYNAMIC_DISPATCH(adamw_rows)(update, slice, step_size, spread, begin, end);
    float known = most.load();
    while (found > known && !most.compare_exchange_weak(known, found)) {
    }
  });
  return most;
}

}  // namespace propane::kernels
#endif
