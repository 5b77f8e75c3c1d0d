// The cost model's constants. Written by scripts/fit_cost_model.py: run it rather than edit this.
#pragma once

#include <string_view>

namespace propane::target {

struct Rates {
  std::string_view chip;
  double dispatch_ms;
  double tflops;
  double weight_gb_per_s;
};

inline constexpr Rates kRates[] = {
    {"m1", 0.21, 12, 51},         {"m2-pro", 0.13, 12, 54},    {"m3-pro", 0.2, 18.2, 66},
    {"m3-ultra", 0.14, 18.2, 66}, {"m4", 0.08, 18.6, 57},      {"m4-max", 0.1, 18.6, 100},
    {"m5", 0.07, 19.3, 57},       {"m5-pro", 0.08, 19.6, 145}, {"m5-max", 0.08, 19.3, 145},
};

inline constexpr double kSurfaceGbPerS = 34;
inline constexpr double kSlowWeightGbPerS = 34;
inline constexpr double kInt8Speedup = 1.87;
inline constexpr double kVectorGigaElementsPerS = 50;

}  // namespace propane::target
