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
  uint32_t blob_code;  // In a weight file; 0 if none can hold it.
};

// Null if MIL has no such dtype.
const ElementType* find_element_type(std::string_view dtype);
const ElementType* find_element_type(uint32_t blob_code);

// The nearest fp16, bf16 or fp32 number, ties to even; `value` itself for any other dtype.
double round_to(std::string_view dtype, double value);

// Whether no axis is "?".
bool is_static(const Shape& shape);

// Of a tensor's packed elements; 0 for any other type. A double, as a file may claim any size.
double size_bytes(const Type& type);

// For a message: in backticks, and cut short if it is long.
std::string quote(std::string_view text);

Type tensor_type(std::string dtype, Shape shape = {});
Value scalar_value(std::string dtype, double number);
Value bool_value(bool value);
Value string_value(std::string text);
Value int32_vector(const std::vector<int64_t>& numbers);

// The numbers or bools of a tensor's literal, in row-major order.
std::vector<double> flatten(const Literal& literal);

// The program attribute that the kernels of maderix/ANE and Orion carry, on M1 to M5.
Attribute build_info();

}  // namespace propane::mil
