// Whether a run fits in memory, known before any of it is allocated.
#pragma once

#include <cstdint>

#include "compiler/decisions.h"
#include "compiler/schedule.h"
#include "engine/engine.h"
#include "graph/model.h"

namespace propane::runtime {

// Weights, optimizer state, working copies, baked programs and activations.
uint64_t memory_need_bytes(const graph::Model& model, const compiler::Schedule& schedule);

// `need`, with what the engine takes to run these programs if it is the emulator.
uint64_t with_emulator(uint64_t need, const compiler::Schedule& schedule,
                       const engine::Engine* engine);

// usable_memory_bytes(), less what the process has already spent of a limit on its addresses.
uint64_t unspent_memory_bytes();

// Compiles the model. If it would not fit, throws Error with its need and the flags that would
// help.
compiler::Schedule compile_to_fit(const graph::Model& model, const compiler::Options& options,
                                  uint64_t have = usable_memory_bytes(),
                                  const engine::Engine* engine = nullptr);

}  // namespace propane::runtime
