// The one table of what is published about each chip's Neural Engine.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace propane::target {

// All chips share these limits.
inline constexpr int64_t kRowAlignmentBytes = 64;  // It holds for the innermost rows of all ports.
inline constexpr int kMaxPorts = 16;  // This many inputs, or outputs, were seen to work.
inline constexpr int64_t kFastContraction = 2048;  // A longer matmul runs much slower.
inline constexpr float kAccumulatorCeiling = 32768.0F;
// This is halfway to 15744, the one length that is known to come out wrong.
inline constexpr int64_t kSafeSoftmaxLength = 8192;
inline constexpr int kMaxRank = 5;
inline constexpr int64_t kMaxBatch = 65536;
inline constexpr int kMaxLoadedPrograms = 119;        // No load has failed at a lower count.
inline constexpr float kWidthSliceCeiling = 4094.0F;  // See Chip::width_slice_overflows.

struct Chip {
  std::string_view name;  // "m4", "m4-max"
  int64_t max_extent;     // It limits width, height and depth.
  int64_t max_channels;   // It is not published from M4 on, and is assumed unchanged.
  int64_t max_kernel_width;
  int64_t working_set_bytes;  // An operand up to this size stays on the chip.
  int generation;             // 1 to 5
  // A slice at a width offset turns magnitudes above kWidthSliceCeiling into infinity.
  bool width_slice_overflows;
  bool streams_int8;         // int8 weights stay compressed in memory.
  bool doubles_int8;         // int8 weights times int8 activations run at nearly twice the rate.
  bool slow_square_weights;  // Square weights of 4096 or 8192 channels are slow.
};

inline constexpr const char* kDefaultChip = "m4";

std::span<const Chip> chips();
// Throws Error, which lists the names.
const Chip& find_chip(std::string_view name);

}  // namespace propane::target
