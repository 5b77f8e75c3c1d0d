// Functions of a whole axis. Sums are taken in fp32 and rounded once.
#pragma once

#include <cstdint>

#include "engine/emu/kernels/arithmetic.h"

namespace propane::engine::emu {

enum class Reduction { kSum, kMean, kSumOfMagnitudes, kMax, kMin };

// A dense tensor seen as [outer, length, inner].
struct Around {
  int64_t outer;
  int64_t length;
  int64_t inner;
};

// The result is [outer, inner].
void reduce(Reduction op, const Arithmetic& arithmetic, const Around& shape, const float* x,
            float* out);

// Works on each of `rows` runs of `length`.
void softmax(const Arithmetic& arithmetic, int64_t rows, int64_t length, const float* x,
             float* out);

}  // namespace propane::engine::emu
