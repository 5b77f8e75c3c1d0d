#include "engine/emu/ops/constants.h"

#include <bit>
#include <cstring>

#include "base/dtype.h"
#include "base/error.h"
#include "mil/values.h"
#include "mil/weight_file.h"

namespace propane::engine::emu {
namespace {

using Kind = mil::ElementType::Kind;

const mil::ElementType& element_of(const mil::Value& value) {
  const mil::ElementType* element = mil::find_element_type(value.type.dtype);
  if (value.type.kind != mil::Type::Kind::kTensor || element == nullptr ||
      element->kind == Kind::kString || !mil::is_static(value.type.shape)) {
    throw Error("a constant is not a tensor of numbers, where one is needed");
  }
  return *element;
}

Bytes blob_of(const mil::Value& value, const WeightFiles& weights) {
  const auto& [path, offset] = std::get<mil::BlobRef>(value.data);
  if (!weights) throw Error("there is no weight file for {}", path);
  const Bytes file = weights(path);
  try {
    const mil::Blob blob = mil::read_blob(file, offset);
    const auto held = static_cast<int64_t>(blob.data.size() * 8 - blob.padding_bits) /
                      mil::find_element_type(blob.dtype)->bits;
    if (blob.dtype != value.type.dtype || held < value.type.shape.elements()) {
      throw Error("the blob at offset {} holds {} of {}, not {} {}; use this program's own weights",
                  offset, held, blob.dtype, value.type.dtype, value.type.shape.str());
    }
    return blob.data;
  } catch (const Error& error) {
    throw Error("{}: {}", path, error.what());
  }
}

double decode(const mil::ElementType& element, uint32_t bits) {
  if (element.kind == Kind::kSigned) {
    return static_cast<int32_t>(bits << (32 - element.bits)) >> (32 - element.bits);
  }
  if (element.kind != Kind::kFloat) return bits;
  if (element.name == "fp16") return from_f16(bits);
  if (element.name == "fp32") return std::bit_cast<float>(bits);
  throw Error("the engine has no {} weights; store them as fp16", element.name);
}

}  // namespace

uint32_t unpack(Bytes packed, int bits, int64_t index) {
  const int64_t first = index * bits;
  uint64_t window = 0;
  std::memcpy(&window, packed.data() + first / 8, ceil_div(first % 8 + bits, 8));
  return (window >> (first % 8)) & ((uint64_t{1} << bits) - 1);
}

std::vector<double> read_numbers(const mil::Value& value, const WeightFiles& weights) {
  const mil::ElementType& element = element_of(value);
  if (const auto* literal = std::get_if<mil::Literal>(&value.data)) {
    std::vector<double> numbers = mil::flatten(*literal);
    for (double& number : numbers) number = mil::round_to(element.name, number);
    return numbers;
  }
  const Bytes data = blob_of(value, weights);
  std::vector<double> numbers(value.type.shape.elements());
  for (int64_t i = 0; i < std::ssize(numbers); ++i) {
    numbers[i] = decode(element, unpack(data, element.bits, i));
  }
  return numbers;
}

Tensor constant_tensor(Builder& build, const mil::Value& value, const WeightFiles& weights) {
  std::vector<uint16_t> halves;
  if (element_of(value).name == "fp16" && std::holds_alternative<mil::BlobRef>(value.data)) {
    const Bytes data = blob_of(value, weights);
    halves.resize(value.type.shape.elements());
    std::copy_n(data.data(), halves.size() * 2, reinterpret_cast<std::byte*>(halves.data()));
  } else {
    const std::vector<double> numbers = read_numbers(value, weights);
    halves.reserve(numbers.size());
    for (const double number : numbers) halves.push_back(to_f16(static_cast<float>(number)));
  }
  return build.constant(value.type.dtype, value.type.shape, std::move(halves));
}

}  // namespace propane::engine::emu
