// The memory that the emulator will take for a program's values, known before it is loaded.
#pragma once

#include <cstdint>

#include "mil/program.h"

namespace propane::engine::emu {

// Returns a little over Emulator::Counters::scratch_bytes. It reads only the declared types, so it
// needs no weights, and the program may be too large to load.
uint64_t estimate_scratch_bytes(const mil::Function& function);

}  // namespace propane::engine::emu
