// A program as the emulator runs it: a list of kernel calls on one block of scratch memory.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/emu/kernels/arithmetic.h"
#include "engine/engine.h"

namespace propane::engine::emu {

// Sizes and offsets count fp32 elements.
struct Block {
  int64_t elements;
  int64_t start = 0;  // This is an offset into the scratch memory.
};

struct Region {
  size_t block;
  int64_t offset;
  int64_t elements;
};

struct Frame {
  Arithmetic arithmetic;
  const float* const* in;
  float* out;
  std::byte* const* surfaces;  // The inputs come first, then the outputs.
};

using Kernel = std::function<void(const Frame&)>;

// Names the op that a step is part of.
struct Origin {
  std::string value;
  std::string op;
  int line = 0;
};

struct Step {
  Kernel kernel;
  std::vector<Region> reads;
  std::optional<Region> writes;
  bool can_leave_range;
  size_t origin;
};

struct Plan {
  Arithmetic arithmetic;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Step> steps;
  std::vector<Origin> origins;
  std::vector<Block> blocks;
  int64_t scratch_elements = 0;
  double matmul_flops = 0;
};

// Sets each block's start, and the size of the scratch memory. A block's place is reused once the
// last step that touches it has run.
void place_blocks(Plan& plan);

}  // namespace propane::engine::emu
