#include "runtime/frozen_weights.h"

#include <algorithm>

#include "base/error.h"

namespace propane::runtime {

const graph::Parameter& FrozenSource::holding(int64_t offset) const {
  PROPANE_CHECK(parameters != nullptr && read, "these frozen weights need a reader");
  return *std::prev(std::ranges::upper_bound(*parameters, offset, {}, &graph::Parameter::offset));
}

void FrozenSource::scan(int64_t offset, int64_t rows, int64_t cols, const Visit& visit) const {
  constexpr int64_t kElementsAtOnce = 1 << 22;
  std::vector<float> values;
  for (int64_t row = 0, count = 0; row < rows; row += count) {
    const graph::Parameter& parameter = holding(offset + row * cols);
    const int64_t first = (offset + row * cols - parameter.offset) / cols;
    count = std::min({rows - row, parameter.shape.rows() - first, ceil_div(kElementsAtOnce, cols)});
    values.resize(count * cols);
    read(parameter, first, values);
    visit(row, values);
  }
}

}  // namespace propane::runtime
