#include "mil/slice.h"

#include <algorithm>

#include "mil/values.h"

namespace propane::mil {
namespace {

// Slices as Python slices a list: an end that is absent runs to the edge.
AxisSlice python_slice(std::optional<int64_t> begin, std::optional<int64_t> end, int64_t stride,
                       int64_t length) {
  const int64_t low = stride > 0 ? 0 : -1;
  const int64_t high = length + low;
  const auto place = [&](int64_t i) { return std::clamp(i < 0 ? i + length : i, low, high); };
  const int64_t first = begin ? place(*begin) : stride > 0 ? low : high;
  const int64_t last = end ? place(*end) : stride > 0 ? high : low;
  const int64_t span = std::max<int64_t>(stride > 0 ? last - first : first - last, 0);
  return {first, ceil_div(span, std::abs(stride))};
}

}  // namespace

std::optional<std::vector<AxisSlice>> read_slice(const Operation& op, const Scope& scope) {
  const bool by_size = op.op == "slice_by_size";
  if (!by_size && op.op != "slice_by_index") return std::nullopt;
  const Type* x = scope.type(op, "x");
  if (x == nullptr || !is_static(x->shape)) return std::nullopt;
  const size_t rank = x->shape.dims().size();

  bool known = true;
  const auto list = [&](std::string_view name, std::optional<int64_t> fallback = {}) {
    if (fallback && find_argument(op, name) == nullptr) return std::vector(rank, *fallback);
    auto values = scope.integers(op, name);
    known = known && values && values->size() == rank;
    return known ? *values : std::vector<int64_t>(rank, 1);
  };
  const auto begin = list("begin");
  const auto limit = list(by_size ? "size" : "end");
  const auto stride = list("stride", 1);
  const auto open_begin = list("begin_mask", 0);
  const auto open_end = list("end_mask", 0);
  const auto squeeze = list("squeeze_mask", 0);
  if (!known || std::ranges::count(stride, 0) > 0) return std::nullopt;

  std::vector<AxisSlice> axes;
  for (size_t i = 0; i < rank; ++i) {
    const int64_t length = x->shape.dims()[i];
    const int64_t first = begin[i] < 0 ? begin[i] + length : begin[i];
    if (by_size) {
      axes.push_back({first, limit[i] == -1 ? length - first : limit[i]});
    } else if (squeeze[i] != 0) {
      axes.push_back({open_begin[i] != 0 ? 0 : first, 1, true});
    } else {
      axes.push_back(python_slice(open_begin[i] != 0 ? std::nullopt : std::optional(begin[i]),
                                  open_end[i] != 0 ? std::nullopt : std::optional(limit[i]),
                                  stride[i], length));
    }
  }
  return axes;
}

}  // namespace propane::mil
