// GGUF, version 3: typed fields, a table of tensors, and their data.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/shape.h"
#include "formats/elements.h"

namespace propane::formats {

// With ggml's numbers.
enum class GgmlType : uint32_t { kF32 = 0, kF16 = 1, kQ8_0 = 8, kBF16 = 30 };

inline constexpr int64_t kQ8Block = 32;  // Weights of one row that share a scale.

DType dtype_of(GgmlType type);  // Of any but q8_0.

// Passes on whole rows of a tensor. Throws an Error that names it if `type` cannot hold them.
void encode_rows(std::span<const float> values, GgmlType type, std::string_view tensor,
                 const Sink& sink);

class GgufHeader {
 public:
  void add_count(std::string_view key, int64_t value);  // As uint32.
  void add_number(std::string_view key, double value);  // As float32.
  void add_flag(std::string_view key, bool value);
  void add_text(std::string_view key, std::string_view value);
  void add_list(std::string_view key, const std::vector<std::string>& values);
  void add_list(std::string_view key, const std::vector<int32_t>& values);
  void add_list(std::string_view key, const std::vector<float>& values);

  // Returns how many zero bytes must follow the tensor's data.
  size_t add_tensor(std::string_view name, const Shape& shape, GgmlType type);

  // All that comes before the first tensor's data.
  [[nodiscard]] std::string bytes() const;

 private:
  enum class Field : uint32_t { kUint32 = 4, kInt32, kFloat32, kBool, kString, kArray };

  void start_field(std::string_view key, Field type);
  void start_list(std::string_view key, Field type, size_t count);

  std::string fields_, tensors_;
  uint64_t field_count_ = 0, tensor_count_ = 0;
  int64_t data_bytes_ = 0;
};

}  // namespace propane::formats
