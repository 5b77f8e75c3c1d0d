// The elements of a constant, from the text or from a weight file. All of these throw Error.
#pragma once

#include <vector>

#include "engine/emu/builder.h"
#include "engine/emu/emulator.h"
#include "mil/program.h"

namespace propane::engine::emu {

std::vector<double> read_numbers(const mil::Value& value, const WeightFiles& weights);

// Its elements are rounded to fp16: nothing wider reaches the engine's arithmetic.
Tensor constant_tensor(Builder& build, const mil::Value& value, const WeightFiles& weights);

// Returns element `index` of unsigned numbers packed `bits` to each, lowest bit first.
uint32_t unpack(Bytes packed, int bits, int64_t index);

}  // namespace propane::engine::emu
