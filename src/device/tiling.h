// The sizes that the cost model chooses for training on the engine.
#pragma once

#include "compiler/pipeline.h"

namespace propane::device {

// Shrinks the micro-batch and the classifier's tiles where that is predicted to be faster. The
// choice depends on the blocks, and not on how often they are called nor on the plan, so the
// self-check gets the programs that the run will.
void choose_tiling(const graph::Model& model, compiler::Decisions& decisions);

// Chooses how many tokens and targets a micro-batch of ragged rows holds.
void choose_packing(const graph::Model& model, compiler::Decisions& decisions);

}  // namespace propane::device
