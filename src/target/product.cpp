#include "target/product.h"

#include <algorithm>

namespace propane::target {
namespace {

double elements(const Shape& shape) { return static_cast<double>(shape.elements()); }
double per(double total, double part) { return total / std::max(part, 1.0); }

}  // namespace

std::optional<Product> as_product(const mil::Operation& op, const mil::Scope& scope) {
  const bool convolves = op.op == "conv" || op.op == "conv_transpose";
  if (!convolves && op.op != "matmul" && op.op != "linear") return std::nullopt;
  const mil::Operand* x = mil::find_operand(op, "x");
  const mil::Operand* y = mil::find_operand(op, op.op == "matmul" ? "y" : "weight");
  if (x == nullptr || y == nullptr || op.results.size() != 1) return std::nullopt;
  if (scope.type(*x) == nullptr || scope.type(*y) == nullptr) return std::nullopt;
  const Shape& left = scope.type(*x)->shape;
  const Shape& right = scope.type(*y)->shape;
  const Shape& result = op.results[0].type.shape;
  if (std::min(left.rank(), right.rank()) < (convolves ? 3 : 1)) return std::nullopt;

  Product product{.x = x, .y = y, .count = 1};
  if (op.op == "matmul") {
    const bool flip_x = left.rank() > 1 && scope.integer(op, "transpose_x") == 1;
    const bool flip_y = scope.integer(op, "transpose_y") == 1;
    product.contraction = left[flip_x ? -2 : -1];
    product.columns = right.rank() > 1 ? static_cast<double>(right[flip_y ? -2 : -1]) : 1;
    // Batches that share one y are more rows of one product.
    product.count =
        per(elements(right), product.columns * static_cast<double>(product.contraction));
  } else if (op.op == "linear") {
    product.contraction = left[-1];
    product.columns = static_cast<double>(right[0]);
  } else {
    product.contraction = right[1];
    product.columns = static_cast<double>(right[0]);
    product.taps = per(elements(right), product.columns * static_cast<double>(right[1]));
  }
  // A transposed convolution does the work of the convolution from its result to its x.
  product.rows =
      per(elements(op.op == "conv_transpose" ? left : result), product.count * product.columns);
  return product;
}

bool has_slow_weight(const Product& product, const Chip& chip) {
  return chip.slow_square_weights && product.taps == 1 &&
         product.columns == static_cast<double>(product.contraction) &&
         (product.contraction == 4096 || product.contraction == 8192);
}

}  // namespace propane::target
