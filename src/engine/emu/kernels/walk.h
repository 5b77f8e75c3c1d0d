// Visiting the elements of up to three strided tensors together.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "base/shape.h"

namespace propane::engine::emu {

// This is enough work to be worth waking a thread for.
inline constexpr int64_t kElementsPerTask = 8192;

using Strides = std::vector<int64_t>;  // Each axis has one, counted in elements.

Strides dense_strides(const Shape& shape);
// These strides read a dense `shape` as if it had been broadcast to `to`.
Strides broadcast_strides(const Shape& shape, const Shape& to);

class Walk {
 public:
  using Offsets = std::array<int64_t, 3>;  // Each tensor has one.
  struct Axis {
    int64_t size;
    Offsets strides;
  };

  // Merges the axes that every tensor crosses evenly, so that runs are as long as they can be.
  Walk(const Shape& shape, const std::vector<Strides>& strides);
  explicit Walk(const std::vector<Axis>& axes);

  [[nodiscard]] const std::vector<Axis>& axes() const { return axes_; }  // It is never empty.
  [[nodiscard]] int64_t elements() const { return elements_; }
  [[nodiscard]] const Offsets& run_strides() const { return axes_.back().strides; }
  [[nodiscard]] Offsets offsets_of(int64_t element) const;

  // Yields the elements [begin, end), in row-major order, as runs along the last axis.
  class Cursor {
   public:
    Cursor(const Walk& walk, int64_t begin, int64_t end);
    bool next();
    Offsets offsets;
    int64_t length = 0;

   private:
    const std::vector<Axis>& axes_;
    std::array<int64_t, 64> index_;  // Every axis is at least 2 long, so these are enough.
    int64_t left_;
  };

 private:
  std::vector<Axis> axes_;
  int64_t elements_ = 1;
};

inline bool Walk::Cursor::next() {
  left_ -= length;
  if (left_ <= 0) return false;
  int64_t step = length;
  for (size_t a = axes_.size(); step != 0 && a-- > 0;) {
    const bool wraps = index_[a] + step == axes_[a].size;
    const int64_t move = wraps ? -index_[a] : step;
    index_[a] += move;
    for (size_t t = 0; t < offsets.size(); ++t) offsets[t] += move * axes_[a].strides[t];
    step = wraps ? 1 : 0;
  }
  length = std::min(left_, axes_.back().size - index_[axes_.size() - 1]);
  return true;
}

}  // namespace propane::engine::emu
