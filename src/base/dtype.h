// The host's element types, with scalar conversions. Bulk conversion is kernels::convert.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace propane {

// A matrix of kInt8Blocks is laid out as base/int8_layout.h says, and has no parts.
enum class DType { kF32, kBF16, kF16, kI32, kInt8Blocks };

constexpr size_t size_of(DType dtype) {
  if (dtype == DType::kInt8Blocks) return 1;
  return dtype == DType::kF32 || dtype == DType::kI32 ? 4 : 2;
}

std::string_view name_of(DType dtype);

inline constexpr float kF16Max = 65504.0F;

// Narrowing rounds to nearest, ties to even; too large a value becomes infinity.
uint16_t to_f16(float value);
float from_f16(uint16_t bits);
uint16_t to_bf16(float value);
float from_bf16(uint16_t bits);

}  // namespace propane
