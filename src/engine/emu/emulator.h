// An engine made of software: it interprets the MIL text that the hardware would get.
#pragma once

#include <memory>

#include "engine/engine.h"
#include "target/chip.h"

namespace propane::engine {

// How a matmul or convolution sums: in the chip's fixed point, as inferred, or in fp32.
enum class Numerics { kFaithful, kWide };

std::unique_ptr<Engine> make_emulator(const target::Chip& chip, Numerics numerics);

}  // namespace propane::engine
