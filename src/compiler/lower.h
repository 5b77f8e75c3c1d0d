// A region of the graph to a MIL program.
#pragma once

#include <optional>
#include <vector>

#include "compiler/mil_builder.h"
#include "compiler/partition.h"

namespace propane::compiler {

// The shape in which the engine holds a value of this shape.
Shape engine_shape(const Shape& shape, PassShape pass);

struct ProgramInput {
  enum class Kind {
    kValue,
    kMask,    // For the scores `value`, and all others of their shape.
    kBounds,  // A row of limiter_bound for each of Lowered::bounded.
  };
  Kind kind;
  graph::ValueId value;
  Shape shape;
  int64_t row = 0;  // Its place in the packed input.
  int64_t col = 0;
};

struct Lowered {
  ProgramFiles files;
  std::vector<ProgramInput> inputs;
  std::optional<Shape> packed;  // If so, the program's only input, which holds all the others.
  std::vector<graph::ValueId> bounded;
  bool reports_pressure = false;  // In one more output, after the region's own.
};

struct LowerOptions {
  PassShape pass;
  bool scaling = true;
  bool packed = false;
  const Placement& placement;
};

// `gradients` is from graph::find_gradients.
Lowered lower(const graph::Graph& graph, const std::vector<bool>& gradients, const Region& region,
              const LowerOptions& options);

}  // namespace propane::compiler
