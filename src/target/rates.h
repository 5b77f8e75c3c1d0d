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

// clang-format off
inline constexpr Rates kRates[] = {
    {"m1", 0.218, 9.14, 43.5},
    {"m2-pro", 0.175, 12, 57.1},
    {"m3-pro", 0.217, 18.2, 66.1},
    {"m3-ultra", 0.135, 10.5, 66},
    {"m4", 0.077, 15.6, 54.2},
    {"m4-max", 0.0984, 18.6, 94.5},
    {"m5", 0.0757, 19.3, 57},
    {"m5-pro", 0.0832, 19.6, 159},
    {"m5-max", 0.0819, 18.7, 152},
};
// clang-format on

inline constexpr double kSurfaceGbPerS = 31.7;
inline constexpr double kSlowWeightGbPerS = 33.4;
inline constexpr double kInt8Speedup = 1.99;
inline constexpr double kVectorGigaElementsPerS = 50;

}  // namespace propane::target
