// The sizes that the cost model chooses for a training pass on the engine.
#pragma once

#include <functional>

#include "compiler/schedule.h"
#include "graph/model.h"

namespace propane::compiler {

struct Tiling {
  int64_t rows = 1;        // Of a pass.
  int64_t tile_words = 0;  // The most outputs of one matmul of the classifier; 0 for the chip's.
};

using CompileWith = std::function<Schedule(const graph::Model&, const Options&, Tiling)>;

// The best predicted of `largest` and some smaller tilings. It depends on the blocks and not on how
// often they are called, nor on the plan, so the self-check gets the programs that the run will.
Tiling choose_tiling(const graph::Model& model, const Options& options, Tiling largest,
                     const CompileWith& compile);

}  // namespace propane::compiler
