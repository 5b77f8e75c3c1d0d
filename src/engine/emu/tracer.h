// Finding overflow and underflow, by repeating a step without the limits of the engine's range.
#pragma once

#include "engine/emu/plan.h"
#include "engine/emu/trace.h"

namespace propane::engine::emu {

// Call it straight after the step has run with `frame`.
void trace_step(const Plan& plan, const Step& step, const Frame& frame, Trace& trace);

}  // namespace propane::engine::emu
