#include "mil/values.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

namespace propane::mil {
namespace {

using enum ElementType::Kind;

// The codes are those of coremltools' BlobDataType.hpp.
constexpr ElementType kElementTypes[] = {
    {"fp16", kFloat, 16, 1},      {"int32", kSigned, 32, 14},   {"string", kString, 8, 0},
    {"bool", kBool, 8, 0},        {"fp32", kFloat, 32, 2},      {"fp64", kFloat, 64, 0},
    {"bf16", kFloat, 16, 5},      {"fp8e4m3fn", kFloat, 8, 16}, {"fp8e5m2", kFloat, 8, 17},
    {"int4", kSigned, 4, 8},      {"int8", kSigned, 8, 4},      {"int16", kSigned, 16, 6},
    {"int64", kSigned, 64, 0},    {"uint1", kUnsigned, 1, 9},   {"uint2", kUnsigned, 2, 10},
    {"uint3", kUnsigned, 3, 12},  {"uint4", kUnsigned, 4, 11},  {"uint6", kUnsigned, 6, 13},
    {"uint8", kUnsigned, 8, 3},   {"uint16", kUnsigned, 16, 7}, {"uint32", kUnsigned, 32, 15},
    {"uint64", kUnsigned, 64, 0},
};

double round_float(double value, int fraction_bits, int max_exponent) {
  if (!std::isfinite(value) || value == 0) return value;
  const double step = std::ldexp(1, std::max(std::ilogb(value), 1 - max_exponent) - fraction_bits);
  const double rounded = std::nearbyint(value / step) * step;
  if (std::fabs(rounded) < std::ldexp(2, max_exponent)) return rounded;
  return std::copysign(std::numeric_limits<double>::infinity(), value);
}

Literal string_literal(std::string text) {
  return {.kind = Literal::Kind::kString, .text = std::move(text)};
}

void append_numbers(const Literal& literal, std::vector<double>& numbers) {
  if (literal.kind == Literal::Kind::kNumber || literal.kind == Literal::Kind::kBool)
    numbers.push_back(literal.number);
  for (const Literal& item : literal.items) append_numbers(item, numbers);
}

}  // namespace

bool Literal::operator==(const Literal& other) const {
  const bool same_number =
      number == other.number || (std::isnan(number) && std::isnan(other.number));
  return kind == other.kind && same_number && text == other.text && items == other.items;
}

const ElementType* find_element_type(std::string_view dtype) {
  const auto* found = std::ranges::find(kElementTypes, dtype, &ElementType::name);
  return found == std::end(kElementTypes) ? nullptr : found;
}

const ElementType* find_element_type(uint32_t blob_code) {
  const auto* found = std::ranges::find(kElementTypes, blob_code, &ElementType::blob_code);
  return blob_code == 0 || found == std::end(kElementTypes) ? nullptr : found;
}

double round_to(std::string_view dtype, double value) {
  if (dtype == "fp16") return round_float(value, 10, 15);
  if (dtype == "bf16") return round_float(value, 7, 127);
  if (dtype == "fp32") return round_float(value, 23, 127);
  return value;
}

bool is_static(const Shape& shape) {
  return std::ranges::find(shape.dims(), kUnknownDim) == shape.dims().end();
}

double size_bytes(const Type& type) {
  const ElementType* element = find_element_type(type.dtype);
  if (element == nullptr || !is_static(type.shape)) return 0;
  return static_cast<double>(type.shape.elements()) * element->bits / 8;
}

std::string quote(std::string_view text) {
  constexpr size_t kShown = 80;
  return "`" + std::string(text.substr(0, kShown)) + (text.size() > kShown ? "...`" : "`");
}

Type tensor_type(std::string dtype, Shape shape) {
  return {.dtype = std::move(dtype), .shape = std::move(shape)};
}

Value scalar_value(std::string dtype, double number) {
  return {tensor_type(std::move(dtype)), Literal{.number = number}};
}

Value bool_value(bool value) {
  return {tensor_type("bool"), Literal{.kind = Literal::Kind::kBool, .number = value ? 1.0 : 0.0}};
}

Value string_value(std::string text) {
  return {tensor_type("string"), string_literal(std::move(text))};
}

Value int32_vector(const std::vector<int64_t>& numbers) {
  Literal list{.kind = Literal::Kind::kList};
  for (const int64_t number : numbers)
    list.items.push_back({.number = static_cast<double>(number)});
  return {tensor_type("int32", {std::ssize(numbers)}), std::move(list)};
}

std::vector<double> flatten(const Literal& literal) {
  std::vector<double> numbers;
  append_numbers(literal, numbers);
  return numbers;
}

Attribute build_info() {
  constexpr std::pair<const char*, const char*> kPairs[] = {
      {"coremlc-component-MIL", "3510.2.1"},
      {"coremlc-version", "3505.4.1"},
      {"coremltools-component-milinternal", ""},
      {"coremltools-version", "9.0"},
  };
  Literal dict{.kind = Literal::Kind::kDict};
  for (const auto& [key, value] : kPairs) {
    dict.items.push_back(
        {.kind = Literal::Kind::kPair, .items = {string_literal(key), string_literal(value)}});
  }
  const Type text = tensor_type("string");
  return {"buildInfo", {{.kind = Type::Kind::kDict, .members = {text, text}}, std::move(dict)}};
}

}  // namespace propane::mil
