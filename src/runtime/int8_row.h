// How one output channel of a projection is rounded to int8 for the engine.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>

#include "base/dtype.h"
#include "compiler/baked_blob.h"

namespace propane::runtime {

// The nearest int8, with ties away from zero. -128 is left out, so that the scale is symmetric.
inline float nearest_int8(float x) {
  const float within = x < 127 ? std::max(x, -127.0F) : 127;
  return static_cast<float>(static_cast<int>(within + std::copysign(0.5F, within)));
}

// The factor that takes an input channel's range to that of int8, as fp16 holds it.
inline float input_scale(float range) {
  return from_f16(to_f16(std::clamp(compiler::kActivationRange / range, 0x1p-14F, 0x1p14F)));
}

// Undoes the inputs' scales, if there are any, and then replaces `row` by whole numbers. Returns
// what 1 stands for.
inline float round_row(std::span<float> row, std::span<const float> input_scales) {
  for (size_t c = 0; c < input_scales.size(); ++c) row[c] /= input_scales[c];
  float largest = 0;
  for (const float w : row) largest = std::max(largest, std::abs(w));
  const float reciprocal = largest > 0 ? 127 / largest : 0;
  for (float& w : row) w = nearest_int8(w * reciprocal);
  return largest / 127;
}

}  // namespace propane::runtime
