// Lets values that are never alive together share memory.
#pragma once

#include "compiler/schedule.h"

namespace propane::compiler {

// Gives each buffer its offset in the arena, and each surface its slot.
void plan_memory(Schedule& schedule);

// The activations, working copies and surfaces of a planned schedule.
size_t planned_bytes(const Schedule& schedule);

}  // namespace propane::compiler
