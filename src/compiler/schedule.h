// The compiler's product: the steps of one micro-batch, and the memory that they use.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "compiler/ane/mil_builder.h"
#include "compiler/bound.h"
#include "compiler/decisions.h"

namespace propane::compiler {

enum class Space {
  kArena,        // The host's activations; `index` names a buffer.
  kSurface,      // `index` names a surface.
  kWorkingCopy,  // `index` names a working copy on the host.
  kWeights,      // The trained parameters, in fp32.
  kGradients,    // They are laid out like the weights.
  kTokenIds,
  kTargetIds,
  kLossWeights,
  kScoredIndices,
};

// A view of tokens has room for the most that a micro-batch may have, and the host skips the rest.
enum class Rows { kFixed, kTokens, kScored };

// A matrix somewhere in memory. The offset and the stride count elements.
struct View {
  Space space = Space::kArena;
  int index = 0;
  int64_t offset = 0;
  DType dtype = DType::kF32;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t stride = 0;
  // No earlier step writes this gradient, so the first micro-batch assigns it rather than adds.
  bool first_write = false;
  Rows counts = Rows::kFixed;
  int64_t first_token = 0;

  [[nodiscard]] View part(int64_t row, int64_t col, int64_t height, int64_t width) const {
    return {space, index, offset + row * stride + col, dtype, height, width, stride, false, counts};
  }
  bool operator==(const View&) const = default;
};

// Only a loss may have views in surfaces.
struct HostCall {
  graph::Op op;
  std::vector<View> in, out;
  bool accumulates = false;  // A matmul adds to what its result holds.
  bool int16 = false;        // A matmul may round its operands to int16.
  float prescale = 1;        // The factor on results that are in surfaces.
};

// to = factor * from, converting the element type.
struct Copy {
  View from, to;
  float factor = 1;
  bool transposes = false;
  bool adds = false;  // The result is added to what `to` holds. Such a copy does not transpose.
  std::optional<View> row_factors;
};

// The host goes on while it runs, until a step touches one of its surfaces.
struct EngineCall {
  int program = 0;
  std::vector<int> in, out;
};

struct Step {
  std::variant<HostCall, Copy, EngineCall> work;
  bool backward = false;  // A run that needs no gradients skips it.
};

struct EngineProgram {
  std::string name;  // "layer_forward"
  ProgramFiles files;
};

struct BufferPlan {
  size_t size_bytes = 0;
  bool holds_logits = false;  // Their gradient counts too.
  size_t offset_bytes = 0;    // It counts from the start of the arena.
};

enum class Holds {
  kScratch,      // `index` names a slot of memory, which other surfaces may have at other times.
  kPersistent,   // It is written before a run or read after it, so its slot is its own.
  kCache,        // `index` names the cache.
  kWorkingCopy,  // `index` names the working copy.
};

// Rows are padded as the engine pads them.
inline int64_t surface_stride(int64_t cols) {
  return round_up(cols, target::kRowAlignmentBytes / 2);
}

struct SurfacePlan {
  Shape shape;  // It holds fp16.
  Holds holds = Holds::kScratch;
  int index = 0;

  [[nodiscard]] bool has_slot() const {
    return holds == Holds::kScratch || holds == Holds::kPersistent;
  }
  [[nodiscard]] int64_t stride() const { return surface_stride(shape.cols()); }
  [[nodiscard]] uint64_t size_bytes() const { return 2 * shape.rows() * stride(); }
};

// Some weights in the form in which a matmul reads them. Equal ones serve every schedule.
struct WorkingCopy {
  bool frozen = false;
  int64_t offset = 0;  // It indexes the vector of trained or of frozen parameters.
  int64_t rows = 0;
  int64_t cols = 0;
  bool on_engine = false;
  DType dtype = DType::kF16;
  float prescale = 1;
  bool transposed = false;  // Only a copy on the engine may be.

  [[nodiscard]] SurfacePlan surface() const {
    return {transposed ? Shape{1, cols, 1, rows} : Shape{1, rows, 1, cols}, Holds::kWorkingCopy};
  }
  [[nodiscard]] uint64_t size_bytes() const;
  auto operator<=>(const WorkingCopy&) const = default;
};

// A surface that holds what this softmax adds to its scores.
struct MaskPlan {
  int surface = 0;
  graph::Softmax softmax;
};

struct GradientWrite {
  size_t step = 0;
  int64_t begin = 0, end = 0;  // They index the parameter vector.
};

struct Schedule {
  Decisions decisions;
  std::vector<Step> steps;
  std::optional<View> result;  // Each token's loss, or its logits.
  std::vector<GradientWrite> gradient_writes;

  std::vector<EngineProgram> programs;
  std::vector<BufferPlan> buffers;
  size_t arena_bytes = 0;
  std::vector<SurfacePlan> surfaces;
  std::vector<WorkingCopy> copies;
  std::vector<Shape> caches;
  std::vector<MaskPlan> masks;
  std::vector<Watch> watches;  // Each engine call has one.

  // These count matmuls, with attention's masked half.
  double host_flops = 0;
  double engine_flops = 0;

  [[nodiscard]] bool trains() const { return decisions.request.goal == Goal::kGradients; }
  [[nodiscard]] View view_of(int surface) const;
  [[nodiscard]] std::vector<View> reads(const Step& step) const;
  [[nodiscard]] std::vector<View> writes(const Step& step) const;
  [[nodiscard]] std::vector<View> views_of(const Step& step) const;
};

// A line for each step.
std::string print(const Schedule& schedule);
// Reports a bug, and blames `maker`, unless each step stays within its memory, reads only what has
// been written, and needs nothing of a backward step if it is a forward one.
void verify(const Schedule& schedule, std::string_view maker);

}  // namespace propane::compiler
