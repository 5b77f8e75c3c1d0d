// matmul, linear and conv, each seen as the matrix product that the engine runs.
#pragma once

#include <cstdint>
#include <optional>

#include "mil/scope.h"
#include "target/chip.h"

namespace propane::target {

// `count` products of x [rows, contraction] and y [contraction, columns]. A convolution's y is its
// weight, and it has a row for each position of its result.
struct Product {
  const mil::Operand* x;
  const mil::Operand* y;
  double count;
  double rows;
  double columns;
  int64_t contraction;  // It leaves out the kernel's taps.
  double taps = 1;

  [[nodiscard]] double flops() const {
    return 2 * count * rows * columns * static_cast<double>(contraction) * taps;
  }
};

// Returns nothing for any other op, and for one whose operands are undefined or have too few axes.
std::optional<Product> as_product(const mil::Operation& op, const mil::Scope& scope);

// Tells whether `chip` streams a constant y of this size at a fraction of its usual rate (R39).
bool has_slow_weight(const Product& product, const Chip& chip);

}  // namespace propane::target
