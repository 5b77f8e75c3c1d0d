// GGUF, version 3: typed fields, a table of tensors, and their data.
#pragma once

#include "base/json_writer.h"
#include "base/shape.h"
#include "formats/elements.h"

namespace propane::formats {

// The numbers are ggml's.
enum class GgmlType : uint32_t { kF32 = 0, kF16 = 1, kQ8_0 = 8, kBF16 = 30 };

inline constexpr int64_t kQ8Block = 32;  // This many weights of a row share a scale.

DType dtype_of(GgmlType type);  // The type must not be q8_0.

// Passes on whole rows of a tensor. Throws an Error that names it if `type` cannot hold them.
void encode_rows(std::span<const float> values, GgmlType type, std::string_view tensor,
                 const Sink& sink);

class GgufHeader {
 public:
  // Numbers take 32 bits. Integers are unsigned, but for those in a list.
  void add(std::string_view key, const JsonValue& value);

  // Returns how many zero bytes must follow the tensor's data.
  size_t add_tensor(std::string_view name, const Shape& shape, GgmlType type);

  // Returns all that comes before the first tensor's data.
  [[nodiscard]] std::string bytes() const;

 private:
  std::string fields_, tensors_;
  uint64_t field_count_ = 0, tensor_count_ = 0;
  int64_t data_bytes_ = 0;
};

}  // namespace propane::formats
