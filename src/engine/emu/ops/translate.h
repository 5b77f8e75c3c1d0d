// Translates a MIL program to a plan, and checks every declared type against its op's rule.
#pragma once

#include "engine/emu/emulator.h"
#include "engine/emu/plan.h"

namespace propane::engine::emu {

// `program` has passed target::check, which vets the names of ops and arguments.
// Throws DeviceError, which names the line, for an op that is ill-typed or not emulated.
Plan translate(const mil::Program& program, const target::Chip& chip, Numerics numerics,
               const Emulator::LoadOptions& options);

}  // namespace propane::engine::emu
