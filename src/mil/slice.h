// Which elements slice_by_size and slice_by_index take.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "mil/scope.h"

namespace propane::mil {

struct AxisSlice {
  int64_t begin;  // It counts from 0.
  int64_t size;
  bool squeezed = false;
};

// Returns a slice for each axis of x, or nothing for another op, an argument that is not a constant
// of x's rank, a stride of 0, or a size of x that is "?". slice_by_size's may lie outside x.
std::optional<std::vector<AxisSlice>> read_slice(const Operation& op, const Scope& scope);

}  // namespace propane::mil
