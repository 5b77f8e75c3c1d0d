// Whether a run fits in memory, known before any of it is allocated.
#pragma once

#include <cstdint>

#include "compiler/options.h"
#include "compiler/schedule.h"
#include "graph/model.h"

namespace propane::runtime {

// Weights, optimizer state, working copies, baked programs and activations.
uint64_t memory_need_bytes(const graph::Model& model, const compiler::Schedule& schedule);

// Compiles the model. If it would not fit, throws Error with its need and the flags that would
// help.
compiler::Schedule compile_to_fit(const graph::Model& model, const compiler::Options& options);

}  // namespace propane::runtime
