// How the values that a program reads and writes are laid out in its ports, of which it has few.
#pragma once

#include <vector>

#include "compiler/decisions.h"

namespace propane::compiler {

// The shape in which the engine holds a value of this type.
Shape engine_shape(const graph::Type& type, MicroBatch batch);

// Something that a program reads.
struct Operand {
  enum class Kind {
    kValue,
    kMask,    // `softmax` adds it to its scores.
    kScales,  // Watch::scale_rows gives its rows.
  };
  Kind kind;
  graph::ValueId value;
  Shape shape;
  graph::Softmax softmax;
  bool transposed = false;   // Only a matrix of weights may be.
  int64_t row = 0, col = 0;  // It starts here in its port.
};

struct Port {
  enum class Kind {
    kOwn,     // It is its one operand's own surface.
    kStack,   // The host copies small operands into it, ahead of the engine.
    kPacked,  // The host copies every operand into it.
  };
  Kind kind;
  Shape shape;
  std::vector<Operand> operands;
};

// The nodes of one program, and the values that cross its edge.
struct Region {
  std::vector<int> nodes;
  std::vector<graph::ValueId> inputs;
  std::vector<graph::ValueId> outputs;
  graph::Origin origin;  // Of its first node.
};

int64_t tokens_of(const graph::Graph& graph, const Region& region, MicroBatch batch);
std::vector<Port> input_ports(const graph::Graph& graph, const Region& region,
                              const Decisions& decisions);

// The other weights are adapters and vectors.
bool is_large(const graph::Parameter& weight);
// Such a value has a few numbers for each token, and leaves its program as rows of the monitor.
bool is_narrow(const graph::Graph& graph, graph::ValueId id, const Decisions& decisions);

}  // namespace propane::compiler
