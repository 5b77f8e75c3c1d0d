#include "base/shape.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <span>

#include "base/error.h"

namespace propane {
namespace {

int64_t saturating_product(std::span<const int64_t> dims) {
  if (std::ranges::find(dims, 0) != dims.end()) return 0;
  int64_t product = 1;
  for (const int64_t dim : dims) {
    if (__builtin_mul_overflow(product, dim, &product)) return std::numeric_limits<int64_t>::max();
  }
  return product;
}

}  // namespace

Shape Shape::with(int axis, int64_t size) const {
  Shape result = *this;
  result.dims_[index_of(axis)] = size;
  return result;
}

int64_t Shape::elements() const { return saturating_product(dims_); }

int64_t Shape::rows() const {
  return dims_.empty() ? 1 : saturating_product({dims_.data(), dims_.size() - 1});
}

std::string Shape::str() const { return fmt::format("[{}]", fmt::join(dims_, ", ")); }

size_t Shape::index_of(int axis) const {
  PROPANE_CHECK(axis >= -rank() && axis < rank(), "no axis {} in {}", axis, str());
  return axis < 0 ? axis + rank() : axis;
}

}  // namespace propane
