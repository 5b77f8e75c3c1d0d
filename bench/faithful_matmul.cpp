// The emulator's matmul as a share of the fp32 GEMM's rate. The two take turns, so that both meet
// the same load on the machine, and the best time of each counts.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>
#include <vector>

#include "base/dtype.h"
#include "base/rng.h"
#include "engine/emu/kernels/mac.h"
#include "kernels/gemm.h"

namespace propane::engine::emu {
namespace {

std::vector<float> normal_halves(int64_t count, float deviation, uint64_t seed) {
  Rng rng(seed);
  std::vector<float> values(count);
  for (float& v : values) v = from_f16(to_f16(deviation * rng.normal()));
  return values;
}

template <class Action>
double seconds_of(const Action& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// The kernel is fastest while products stay below 64, and slowest when a sum may overflow.
void matmul(benchmark::State& state, Arithmetic arithmetic, float deviation) {
  const Product p{1, state.range(0), state.range(1), state.range(2)};
  std::vector<float> a = normal_halves(p.m * p.k, 0.3F, 1);
  std::vector<float> b = normal_halves(p.k * p.n, deviation, 2), c(p.m * p.n);
  using kernels::Matrix;
  const auto gemm = [&] {
    kernels::gemm(Matrix::of(a, p.m), Matrix::of(b, p.k), Matrix::of(c, p.m));
  };
  double best = 1e9, best_gemm = 1e9;
  while (state.KeepRunning()) {
    best_gemm = std::min(best_gemm, seconds_of(gemm));
    const double seconds =
        seconds_of([&] { multiply_accumulate(arithmetic, p, a.data(), b.data(), c.data()); });
    best = std::min(best, seconds);
    state.SetIterationTime(seconds);
  }
  state.counters["GFLOP/s"] = p.flops() / best / 1e9;
  state.counters["gemm_GFLOP/s"] = p.flops() / best_gemm / 1e9;
  state.counters["share_of_gemm"] = best_gemm / best;
}

// The shape is that of a projection of stories110m over 256 tokens.
void shape(benchmark::internal::Benchmark* b) {
  b->Args({2048, 768, 256})->UseManualTime()->Unit(benchmark::kMillisecond);
}

BENCHMARK_CAPTURE(matmul, m4, Arithmetic::of_generation(4), 1)->Apply(shape);
BENCHMARK_CAPTURE(matmul, m4_large_products, Arithmetic::of_generation(4), 100)->Apply(shape);
BENCHMARK_CAPTURE(matmul, m4_near_overflow, Arithmetic::of_generation(4), 1000)->Apply(shape);
BENCHMARK_CAPTURE(matmul, m1, Arithmetic::of_generation(1), 1)->Apply(shape);
BENCHMARK_CAPTURE(matmul, m1_large_products, Arithmetic::of_generation(1), 100)->Apply(shape);
BENCHMARK_CAPTURE(matmul, m1_near_overflow, Arithmetic::of_generation(1), 1000)->Apply(shape);
BENCHMARK_CAPTURE(matmul, wide, Arithmetic{.wide_sums = true}, 1)->Apply(shape);

}  // namespace
}  // namespace propane::engine::emu

BENCHMARK_MAIN();
