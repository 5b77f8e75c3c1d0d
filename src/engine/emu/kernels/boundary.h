// Elements on their way into and out of a program.
#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/engine.h"

namespace propane::engine::emu {

enum class Element { kF16, kF32, kInt8, kUInt8, kInt16, kUInt16, kInt32 };

struct Rows {
  Element element;
  int64_t count;
  int64_t width;
  size_t stride_bytes;
};

// Describes a surface's rows, where a bool is a byte. Throws Error if no surface holds the type.
Rows rows_of(const TensorType& type);

// NaN comes in as +infinity, and -0 as +0.
void load_rows(const Rows& rows, const std::byte* from, float* to);
// The element type must be able to hold every value. Leaves the padding alone.
void store_rows(const Rows& rows, const float* from, std::byte* to);

}  // namespace propane::engine::emu
