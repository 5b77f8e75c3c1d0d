// A region of the graph to a MIL program.
#pragma once

#include <optional>
#include <vector>

#include "compiler/ane/mil_builder.h"
#include "compiler/decisions.h"

namespace propane::compiler {

// The shape in which the engine holds a value of this type.
Shape engine_shape(const graph::Type& type, MicroBatch batch);

struct Port {
  enum class Kind {
    kValue,
    kMask,    // `softmax` adds it to its scores.
    kBounds,  // A row of weight_bound for each of Ports::bounded.
  };
  Kind kind;
  graph::ValueId value;
  Shape shape;
  graph::Softmax softmax;
  int64_t row = 0;  // It starts at this row of the packed input.
  int64_t col = 0;
};

// This lists a program's inputs, and what it gives besides the region's outputs.
struct Ports {
  std::vector<Port> inputs;
  std::optional<Shape> packed;  // If so, the program's only input, which holds all the others.
  std::vector<graph::ValueId> bounded;
  bool has_monitor = false;  // Its reading is one more output, the last.
};

// The nodes of one program.
struct Region {
  std::vector<int> nodes;
  std::vector<graph::ValueId> inputs;
  std::vector<graph::ValueId> outputs;
  // These two are known once it is lowered.
  int program = -1;
  Ports ports;
};

struct Lowered {
  ProgramFiles files;
  Ports ports;
};

Lowered lower(const graph::Graph& graph, const Region& region, const Decisions& decisions);

}  // namespace propane::compiler
