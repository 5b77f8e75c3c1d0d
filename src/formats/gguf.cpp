#include "formats/gguf.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace propane::formats {
namespace {

constexpr int64_t kGgufAlignment = 32;
constexpr int64_t kQ8BlockBytes = sizeof(uint16_t) + kQ8Block;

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
      throw Error("{}: holds {}, which is too large for q8_0; use --dtype f32", tensor, largest);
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

void GgufHeader::start_field(std::string_view key, Field type) {
  ++field_count_;
  append_text(fields_, key);
  append(fields_, type);
}

void GgufHeader::start_list(std::string_view key, Field type, size_t count) {
  start_field(key, Field::kArray);
  append(fields_, type);
  append(fields_, uint64_t{count});
}

void GgufHeader::add_count(std::string_view key, int64_t value) {
  start_field(key, Field::kUint32);
  append(fields_, static_cast<uint32_t>(value));
}

void GgufHeader::add_number(std::string_view key, double value) {
  start_field(key, Field::kFloat32);
  append(fields_, static_cast<float>(value));
}

void GgufHeader::add_flag(std::string_view key, bool value) {
  start_field(key, Field::kBool);
  append(fields_, static_cast<uint8_t>(value));
}

void GgufHeader::add_text(std::string_view key, std::string_view value) {
  start_field(key, Field::kString);
  append_text(fields_, value);
}

void GgufHeader::add_list(std::string_view key, const std::vector<std::string>& values) {
  start_list(key, Field::kString, values.size());
  for (const std::string& value : values) append_text(fields_, value);
}

void GgufHeader::add_list(std::string_view key, const std::vector<int32_t>& values) {
  start_list(key, Field::kInt32, values.size());
  for (const int32_t value : values) append(fields_, value);
}

void GgufHeader::add_list(std::string_view key, const std::vector<float>& values) {
  start_list(key, Field::kFloat32, values.size());
  for (const float value : values) append(fields_, value);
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
