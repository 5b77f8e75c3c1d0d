#include "target/cost.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "mil/scope.h"
#include "target/rates.h"

namespace propane::target {
namespace {

// Maps each chip with no published timings to the most similar chip of its generation.
constexpr std::pair<std::string_view, std::string_view> kRelatives[] = {
    {"m1-pro", "m1"}, {"m1-max", "m1"},       {"m1-ultra", "m1"},
    {"m2", "m2-pro"}, {"m2-max", "m2-pro"},   {"m2-ultra", "m2-pro"},
    {"m3", "m3-pro"}, {"m3-max", "m3-ultra"}, {"m4-pro", "m4-max"},
};

const Rates& rates_of(const Chip& chip) {
  const auto* rates = std::ranges::find(kRates, timed_relative(chip), &Rates::chip);
  PROPANE_CHECK(rates != std::end(kRates), "no rates for {}", chip.name);
  return *rates;
}

double ms_at(double count, double billions_per_s) { return count / (billions_per_s * 1e6); }

}  // namespace

std::string_view name_of(Bound bound) {
  constexpr std::string_view kNames[] = {"dispatch", "bandwidth", "compute"};
  return kNames[static_cast<int>(bound)];
}

std::string_view timed_relative(const Chip& chip) {
  for (const auto& [name, relative] : kRelatives) {
    if (name == chip.name) return relative;
  }
  return chip.name;
}

double peak_tflops(const Chip& chip) { return rates_of(chip).tflops; }

Cost predict(const mil::Program& program, const Chip& chip, std::string_view source_name) {
  const Rates& rates = rates_of(chip);
  const Work work = count_work(mil::main_function(program), chip, source_name);
  Cost cost{.dispatch_ms = rates.dispatch_ms,
            .flops = work.fp16_flops + work.int8_flops,
            .bytes = work.weight_bytes + work.slow_weight_bytes + work.surface_bytes,
            .work = work};
  // Weights and surfaces stream side by side: their sum fits the published timings worse.
  cost.bandwidth_ms = std::max(ms_at(work.weight_bytes, rates.weight_gb_per_s) +
                                   ms_at(work.slow_weight_bytes, kSlowWeightGbPerS),
                               ms_at(work.surface_bytes, kSurfaceGbPerS));
  cost.compute_ms = ms_at(work.fp16_flops + work.int8_flops / kInt8Speedup, rates.tflops * 1e3) +
                    ms_at(work.vector_elements, kVectorGigaElementsPerS);
  const double busy_ms = std::max(cost.bandwidth_ms, cost.compute_ms);
  cost.predicted_ms = cost.dispatch_ms + busy_ms;
  if (busy_ms > cost.dispatch_ms)
    cost.bound = cost.compute_ms > cost.bandwidth_ms ? Bound::kCompute : Bound::kBandwidth;
  return cost;
}

}  // namespace propane::target
