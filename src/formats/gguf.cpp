#include "formats/gguf.h"

#include <algorithm>
#include <cmath>

#include "base/refusal.h"

namespace propane::formats {
namespace {

constexpr int64_t kGgufAlignment = 32;
constexpr int64_t kQ8BlockBytes = sizeof(uint16_t) + kQ8Block;

enum class Field : uint32_t { kUint32 = 4, kInt32, kFloat32, kBool, kString, kArray };

Field type_of(const JsonValue& value, Field integer) {
  if (value.is_number()) return value.is_number_float() ? Field::kFloat32 : integer;
  return value.is_boolean() ? Field::kBool : Field::kString;
}

void append_text(std::string& bytes, std::string_view text) {
  append(bytes, uint64_t{text.size()});
  bytes += text;
}

// Each block is an fp16 scale and its multiples, rounded as ggml rounds them.
void quantize_q8(std::span<const float> values, std::string_view tensor, const Sink& sink) {
  std::vector<std::byte> blocks(values.size() / kQ8Block * kQ8BlockBytes);
  for (std::byte* next = blocks.data(); !values.empty(); values = values.subspan(kQ8Block)) {
    float largest = 0;
    for (const float value : values.first(kQ8Block)) largest = std::max(largest, std::abs(value));
    const float scale = largest / 127;
    if (scale > kF16Max) {
      throw Refusal(fmt::format("{}: holds {}, which is too large for q8_0", tensor, largest),
                    {{Setting::kDtype, "f32"}});
    }
    const uint16_t bits = to_f16(scale);
    std::memcpy(next, &bits, sizeof(bits));
    next += sizeof(bits);
    const float inverse = std::isnormal(scale) ? 1 / scale : 0;
    for (const float value : values.first(kQ8Block)) {
      *next++ = static_cast<std::byte>(static_cast<int8_t>(std::round(value * inverse)));
    }
  }
  sink(blocks);
}

}  // namespace

DType dtype_of(GgmlType type) {
  if (type == GgmlType::kF32) return DType::kF32;
  return type == GgmlType::kF16 ? DType::kF16 : DType::kBF16;
}

void encode_rows(std::span<const float> values, GgmlType type, std::string_view tensor,
                 const Sink& sink) {
  if (type == GgmlType::kQ8_0) return quantize_q8(values, tensor, sink);
  narrow(values, dtype_of(type), tensor, sink);
}

void GgufHeader::add(std::string_view key, const JsonValue& value) {
  ++field_count_;
  append_text(fields_, key);
  append(fields_, value.is_array() ? Field::kArray : type_of(value, Field::kUint32));
  if (value.is_array()) {
    append(fields_, value.empty() ? Field::kString : type_of(value[0], Field::kInt32));
    append(fields_, uint64_t{value.size()});
  }
  for (const JsonValue& item : value) {  // A lone value is its own only item.
    if (item.is_string()) append_text(fields_, item.get_ref<const std::string&>());
    if (item.is_boolean()) append(fields_, item.get<bool>());
    if (item.is_number_float()) append(fields_, item.get<float>());
    if (item.is_number_integer()) append(fields_, item.get<uint32_t>());
  }
}

size_t GgufHeader::add_tensor(std::string_view name, const Shape& shape, GgmlType type) {
  ++tensor_count_;
  append_text(tensors_, name);
  append(tensors_, static_cast<uint32_t>(shape.rank()));
  for (int axis = shape.rank() - 1; axis >= 0; --axis) append(tensors_, shape[axis]);
  append(tensors_, type);
  append(tensors_, data_bytes_);
  const int64_t size = type == GgmlType::kQ8_0
                           ? shape.elements() / kQ8Block * kQ8BlockBytes
                           : shape.elements() * static_cast<int64_t>(size_of(dtype_of(type)));
  data_bytes_ += round_up(size, kGgufAlignment);
  return round_up(size, kGgufAlignment) - size;
}

std::string GgufHeader::bytes() const {
  std::string bytes = "GGUF";
  append(bytes, uint32_t{3});
  append(bytes, tensor_count_);
  append(bytes, field_count_);
  bytes.append(fields_).append(tensors_);
  bytes.resize(round_up(std::ssize(bytes), kGgufAlignment));
  return bytes;
}

}  // namespace propane::formats
