#include "engine/emu/kernels/walk.h"

namespace propane::engine::emu {
namespace {

std::vector<Walk::Axis> axes_of(const Shape& shape, const std::vector<Strides>& strides) {
  std::vector<Walk::Axis> axes(shape.rank());
  for (int a = 0; a < shape.rank(); ++a) {
    axes[a].size = shape[a];
    for (size_t t = 0; t < strides.size(); ++t) axes[a].strides.at(t) = strides[t][a];
  }
  return axes;
}

bool continues(const Walk::Axis& outer, const Walk::Axis& inner) {
  return std::ranges::equal(outer.strides, inner.strides,
                            [&](int64_t big, int64_t small) { return big == small * inner.size; });
}

}  // namespace

Strides dense_strides(const Shape& shape) {
  Strides strides(shape.rank(), 1);
  for (int a = shape.rank() - 1; a > 0; --a) strides[a - 1] = strides[a] * shape[a];
  return strides;
}

Strides broadcast_strides(const Shape& shape, const Shape& to) {
  Strides strides = dense_strides(shape);
  for (int a = 0; a < shape.rank(); ++a) {
    if (shape[a] == 1) strides[a] = 0;
  }
  strides.insert(strides.begin(), to.rank() - shape.rank(), 0);
  return strides;
}

Walk::Walk(const Shape& shape, const std::vector<Strides>& strides)
    : Walk(axes_of(shape, strides)) {}

Walk::Walk(const std::vector<Axis>& axes) {
  for (const Axis& axis : axes) {
    elements_ *= axis.size;
    if (axis.size == 1) continue;
    if (!axes_.empty() && continues(axes_.back(), axis)) {
      axes_.back() = {axes_.back().size * axis.size, axis.strides};
    } else {
      axes_.push_back(axis);
    }
  }
  if (axes_.empty()) axes_.push_back({1, {1, 1, 1}});
}

Walk::Offsets Walk::offsets_of(int64_t element) const {
  return Cursor(*this, element, element + 1).offsets;
}

Walk::Cursor::Cursor(const Walk& walk, int64_t begin, int64_t end)
    : offsets{}, axes_(walk.axes_), left_(end - begin) {
  for (size_t a = axes_.size(); a-- > 0;) {
    index_[a] = begin % axes_[a].size;
    begin /= axes_[a].size;
    for (size_t t = 0; t < offsets.size(); ++t) offsets[t] += index_[a] * axes_[a].strides[t];
  }
}

}  // namespace propane::engine::emu
