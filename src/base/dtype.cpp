#include "base/dtype.h"

#include <bit>
#include <cmath>
#include <limits>

namespace propane {

std::string_view name_of(DType dtype) {
  switch (dtype) {
    case DType::kF32: return "fp32";
    case DType::kBF16: return "bf16";
    case DType::kF16: return "fp16";
    case DType::kI32: return "int32";
    case DType::kInt8Blocks: return "int8";
  }
  return "?";
}

uint16_t to_f16(float value) {
  const uint16_t sign = std::signbit(value) ? 0x8000 : 0;
  const float magnitude = std::fabs(value);
  if (std::isnan(value)) return 0x7E00;
  if (magnitude >= 65520.0F) return sign | 0x7C00;
  if (magnitude < 0x1p-14F)
    return sign | static_cast<uint16_t>(std::nearbyint(magnitude * 0x1p24F));
  const uint32_t rebiased = std::bit_cast<uint32_t>(magnitude) - ((127U - 15U) << 23);
  return sign | static_cast<uint16_t>((rebiased + 0xFFF + ((rebiased >> 13) & 1)) >> 13);
}

float from_f16(uint16_t bits) {
  const uint32_t rest = bits & 0x7FFFU;
  float magnitude = std::bit_cast<float>((rest << 13) + ((127U - 15U) << 23));
  if (rest < 0x400) magnitude = static_cast<float>(rest) * 0x1p-24F;
  if (rest == 0x7C00) magnitude = std::numeric_limits<float>::infinity();
  if (rest > 0x7C00) magnitude = std::numeric_limits<float>::quiet_NaN();
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

uint16_t to_bf16(float value) {
  if (std::isnan(value)) return 0x7FC0;
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<uint16_t>((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
}

float from_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

}  // namespace propane
