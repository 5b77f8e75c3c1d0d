// Whether a run fits in memory, known before any of it is allocated.
#pragma once

#include "device/planner.h"

namespace propane::device {

inline double gigabytes(uint64_t bytes) { return static_cast<double>(bytes) / 1e9; }

// Weights, optimizer state, working copies, baked programs and activations, for so many executables
// like this schedule's.
uint64_t memory_need(const graph::Model& model, const compiler::Schedule& schedule,
                     const Target& target, int64_t executables = 1);

// It is a refusal if not even the weights fit.
std::optional<Refusal> find_weights_refusal(const graph::Model& model, const Target& target);
// It is a refusal if the schedule does not fit, and lists the settings that would help.
std::optional<Refusal> find_memory_refusal(const graph::Model& model,
                                           const compiler::Schedule& schedule,
                                           const Target& target);

// usable_memory_bytes(), less what the process has already spent of a limit on its addresses.
uint64_t unspent_memory_bytes();

}  // namespace propane::device
