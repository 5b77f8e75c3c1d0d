// Which elements slice_by_size and slice_by_index take.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "mil/scope.h"

namespace propane::mil {

struct AxisSlice {
  int64_t begin;  // From 0.
  int64_t size;
  bool squeezed = false;
};

// One for each axis of x. Empty for another op, if an argument is not a constant of x's rank, if
// a stride is 0, or if a size of x is "?". slice_by_size's may lie outside x.
std::optional<std::vector<AxisSlice>> read_slice(const Operation& op, const Scope& scope);

}  // namespace propane::mil
