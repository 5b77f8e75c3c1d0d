// The arithmetic of the CPU's matmuls.
#pragma once

#include <string_view>

#include "base/dtype.h"

namespace propane {

// kInt16 keeps everything in fp32, and rounds a matmul's operands as it reads them.
enum class Precision { kF32, kBF16, kInt16 };

constexpr DType operand_type(Precision precision) {
  return precision == Precision::kBF16 ? DType::kBF16 : DType::kF32;
}

inline std::string_view name_of(Precision precision) {
  return precision == Precision::kInt16 ? "int16" : name_of(operand_type(precision));
}

}  // namespace propane
