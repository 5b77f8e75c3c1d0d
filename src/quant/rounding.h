// How a projection's weights are rounded to int8 for the engine.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

namespace propane::quant {

// Ties go away from zero. -128 is left out, so that the scale is symmetric.
inline float nearest_int8(float x) {
  const float within = x < 127 ? std::max(x, -127.0F) : 127;
  return static_cast<float>(static_cast<int>(within + std::copysign(0.5F, within)));
}

// Returns the factors, as fp16 holds them, for input channels with these EngineFormat::ranges.
std::vector<float> input_scales(std::span<const float> ranges);

// EngineFormat::feedback for a projection with these inputs, a row for each of so many tokens.
std::vector<float> fit_feedback(std::vector<float> inputs, int64_t tokens,
                                std::span<const float> scales);

// Divides one output channel's weights by the inputs' `scales`, replaces them by whole numbers, and
// returns their scale. With `feedback`, each weight is rounded so as to cancel the errors of those
// before it, along the directions that inputs mostly take. Either may be empty.
float round_row(std::span<float> row, std::span<const float> scales,
                std::span<const float> feedback = {});

}  // namespace propane::quant
