#include "engine/emu/kernels/tables.h"

#include <cmath>
#include <limits>
#include <numbers>

#include "base/dtype.h"

namespace propane::engine::emu {
namespace {

using Function = double (*)(double);

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// `at_zero` is the published value at 0 of a function that should give 0 there. A fit to a convex
// curve pulls the knots below it, so every knot is moved in proportion to the curvature.
Table sample(Function f, float first, float last, double at_zero = 0) {
  const double step = (last - first) / (Table::kKnots - 1);
  const auto bend = [&](double x) { return f(x - step) - 2 * f(x) + f(x + step); };
  Table table{.first = first, .last = last, .low = first, .high = last};
  for (int i = 0; i < Table::kKnots; ++i) {
    const double x = first + i * step;
    const double pull = at_zero == 0 ? 0 : at_zero * bend(x) / bend(0);
    table.knots[i] = from_f16(to_f16(static_cast<float>(f(x) + pull)));
  }
  return table;
}

Table reaching_zero_at(float low, Table table) {
  table.low = low;
  table.low_slope = table.knots.front() / (table.first - low);
  return table;
}

Table reaching_one_at(float high, Table table) {
  table.high = high;
  table.high_slope = (1 - table.knots.back()) / (high - table.last);
  return table;
}

// A ramp is zero far to the left, and x far to the right.
Table ramp(Function f, float reach, double at_zero) {
  Table table = reaching_zero_at(-1.5F * reach, sample(f, -reach, reach, at_zero));
  table.high = std::numeric_limits<float>::infinity();
  table.high_slope = 1;
  return table;
}

}  // namespace

const Tables& tables() {
  static const Tables kTables = {
      .sigmoid = reaching_zero_at(-9.938F, reaching_one_at(8.320F, sample(sigmoid, -8, 8))),
      .gelu =
          ramp([](double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; }, 4, -0.000543),
      .silu = ramp([](double x) { return x * sigmoid(x); }, 8, -0.001259),
      .softplus = ramp([](double x) { return std::log1p(std::exp(x)); }, 8, 0),
      .tanh = reaching_one_at(4.5F, sample([](double x) { return std::tanh(x); }, 0, 4)),
      .erf = sample([](double x) { return std::erf(x); }, 0, 4),
      .exp2 = sample([](double x) { return std::exp2(x); }, 0, 1),
      .log2 = sample([](double x) { return std::log2(x); }, 1, 2),
      .rsqrt = sample([](double x) { return 1 / std::sqrt(x); }, 1, 4),
  };
  return kTables;
}

}  // namespace propane::engine::emu
