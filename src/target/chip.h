// The one table of what is published about each chip's Neural Engine.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace propane::target {

// Limits that all chips share.
inline constexpr int64_t kRowAlignmentBytes = 64;  // Of every innermost row, in and out.
inline constexpr int kMaxPorts = 16;               // Inputs, or outputs, seen to work.
inline constexpr int64_t kFastContraction = 2048;  // A longer matmul runs much slower.
inline constexpr float kAccumulatorCeiling = 32768.0F;

struct Chip {
  std::string_view name;  // "m4", "m4-max"
  int generation;         // 1 to 5
  int64_t max_extent;     // Of width, height and depth.
  int64_t max_channels;
};

std::span<const Chip> chips();
// Throws Error, which lists the names.
const Chip& find_chip(std::string_view name);

}  // namespace propane::target
