// The compiler's product: the steps of one pass, and the memory that they use.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "compiler/mil_builder.h"
#include "compiler/options.h"
#include "graph/ops.h"

namespace propane::compiler {

enum class Space {
  kArena,    // The host's activations; `index` names a buffer.
  kSurface,  // `index` names a surface.
  // The next three are laid out like the parameter vector.
  kWeights,
  kNarrowWeights,  // In bf16.
  kGradients,
  kFrozen,  // The host's copies of frozen weights.
  kTokenIds,
  kTargetIds,
};

// A matrix somewhere in memory. The offset and the stride count elements.
struct View {
  Space space = Space::kArena;
  int index = 0;
  int64_t offset = 0;
  DType dtype = DType::kF32;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t stride = 0;
  // Of a gradient: no earlier step writes it, so a step's first pass assigns rather than adds.
  bool first_write = false;

  [[nodiscard]] View part(int64_t row, int64_t col, int64_t height, int64_t width) const {
    return {space, index, offset + row * stride + col, dtype, height, width, stride};
  }
  [[nodiscard]] View column(int64_t col) const { return part(0, col, rows, 1); }
  bool operator==(const View&) const = default;
};

// Its views are never in a surface, but for the loss on the engine's logits
// (compiler/classifier.h).
struct HostCall {
  graph::Op op;
  std::vector<View> in, out;
  bool accumulates = false;    // A matmul adds to what its result holds.
  bool int16 = false;          // A matmul may round its operands to int16.
  bool gradient_only = false;  // It is among the forward steps, and a forward pass skips it.
  float factor = 1;            // Of the logits' gradient.
};

// to = factor * from, converting the element type.
struct Copy {
  View from, to;
  float factor = 1;
  bool transposes = false;
  bool adds = false;  // The result is added to what `to` holds. Such a copy does not transpose.
};

// The host goes on while it runs, until a Copy touches one of its surfaces.
struct EngineCall {
  int program = 0;
  std::vector<int> in, out;
};

using Step = std::variant<HostCall, Copy, EngineCall>;

struct Program {
  std::string name;  // "layer_forward"
  int block = 0;
  ProgramFiles files;
};

struct BufferPlan {
  size_t size_bytes = 0;
  size_t offset_bytes = 0;  // In the arena.
};

struct SurfacePlan {
  Shape shape;           // Of fp16.
  bool lasting = false;  // Filled before a pass or read after it, so it shares no memory.
  int slot = 0;          // Surfaces with one slot are the same memory.
  int cache_layer = -1;  // Unless it is -1, the surface is that layer of the cache.

  // Rows are padded as the engine pads them.
  [[nodiscard]] int64_t stride() const {
    return round_up(shape.cols(), target::kRowAlignmentBytes / 2);
  }
};

// A working copy of some weights. The optimizer writes it as it updates them, unless they are
// frozen.
struct Mirror {
  int64_t offset = 0;  // In the parameter vector.
  bool frozen = false;
  View to;
  float factor = 1;
};

// A surface with a row of limiter_bound for each of these mirrors.
struct Bounds {
  int surface = 0;
  std::vector<int> mirrors;
};

// A surface that holds the causal mask: its row r is the query at position r / group.
struct Mask {
  int surface = 0;
  int64_t group = 1;
};

// A surface in which a program leaves its worst magnitude.
struct Pressure {
  int surface = 0;
  bool backward = false;
};

struct Schedule {
  PassShape pass;  // Padded.
  std::vector<Step> steps;
  size_t forward_steps = 0;  // After so many, `result` is ready.
  View result;               // Each token's loss, or its logits.

  std::vector<Program> programs;
  std::vector<BufferPlan> buffers;
  size_t arena_bytes = 0;
  int64_t frozen_bytes = 0;
  std::vector<SurfacePlan> surfaces;
  std::vector<Mirror> mirrors;
  std::vector<Bounds> bounds;
  std::vector<Mask> masks;
  std::vector<Pressure> pressures;

  // Of matmuls, counting attention's masked half.
  double host_flops = 0;
  double engine_flops = 0;

  [[nodiscard]] View view_of(int surface) const {
    const SurfacePlan& s = surfaces[surface];
    return {Space::kSurface, surface, 0, DType::kF16, s.shape.rows(), s.shape.cols(), s.stride()};
  }
};

}  // namespace propane::compiler
