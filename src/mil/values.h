// Making and reading MIL's types and values.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "mil/program.h"

namespace propane::mil {

struct ElementType {
  enum class Kind { kFloat, kSigned, kUnsigned, kBool, kString };

  std::string_view name;
  Kind kind;
  int bits;
  uint32_t blob_code;  // A weight file stores this. It is 0 if none can hold the type.
};

// Returns null if MIL has no such dtype.
const ElementType* find_element_type(std::string_view dtype);
const ElementType* find_element_type(uint32_t blob_code);

// Rounds to the nearest fp16, bf16 or fp32 number, ties to even. Any other dtype keeps `value`.
double round_to(std::string_view dtype, double value);

// Returns a tensor's shape, or that of the tensor that a state holds.
inline const Shape& tensor_shape(const Type& type) {
  return type.kind == Type::Kind::kState ? type.members[0].shape : type.shape;
}

// A shape is static if no axis is "?".
bool is_static(const Shape& shape);

// Returns a tensor's packed size, or 0 for other types. It is a double: a file may claim any size.
double size_bytes(const Type& type);

// Puts `text` in backticks for a message, and cuts it short if it is long.
std::string quote(std::string_view text);

Type tensor_type(std::string dtype, Shape shape = {});
Value scalar_value(std::string dtype, double number);
Value bool_value(bool value);
Value string_value(std::string text);
Value int32_vector(const std::vector<int64_t>& numbers);

// Returns the numbers or bools of a tensor's literal, in row-major order.
std::vector<double> flatten(const Literal& literal);

// The kernels of maderix/ANE and Orion carry this program attribute, on M1 to M5.
Attribute build_info();

}  // namespace propane::mil
