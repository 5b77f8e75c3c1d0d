// Which of the host's frozen weights --quantize turns into int8.
#pragma once

#include "compiler/placement.h"
#include "compiler/schedule.h"

namespace propane::compiler {

// The type of a view of int8 weights: words of four, laid out as base/int8_layout.h says. Its rows
// and columns count weights, and it has no parts.
inline constexpr DType kInt8Words = DType::kI32;

constexpr bool is_int8(const View& view) {
  return view.space == Space::kFrozen && view.dtype == kInt8Words;
}

// For the frozen matrix `id`, which would otherwise be `wide`. The answer is the same with or
// without the model's head, so that passes can share their weights.
DType quantized_dtype(const graph::Graph& graph, const Placement& placement, graph::ValueId id,
                      DType wide);

}  // namespace propane::compiler
