// The file of constants that BLOBFILE points into, in Apple's layout.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "base/buffer.h"

namespace propane::mil {

// A program may have one weight file: macOS 27 refuses several.
inline constexpr std::string_view kWeightPath = "@model_path/weights/weight.bin";
// The file's header and each blob's record have this size, and start at a multiple of it.
inline constexpr uint64_t kBlobAlignmentBytes = 64;

class WeightWriter {
 public:
  WeightWriter() = default;
  // Goes on with a file that another began, and makes room for it to reach `size_bytes`.
  WeightWriter(Bytes begun, size_t size_bytes);

  // `dtype` is MIL's name for it. Returns the offset to give BLOBFILE. Packed elements of
  // under 8 bits may leave `padding_bits` of the last byte unused.
  uint64_t add(std::string_view dtype, Bytes data, int padding_bits = 0);
  // The caller then writes the data in place, straight after the record.
  uint64_t add_zeros(std::string_view dtype, size_t size_bytes, int padding_bits = 0);
  // Returns where the next record goes in a file of this size.
  static uint64_t next_offset(uint64_t size_bytes);
  // Returns the whole file, which is empty until something is added.
  [[nodiscard]] const std::vector<std::byte>& bytes() const { return bytes_; }
  [[nodiscard]] std::vector<std::byte> take() && { return std::move(bytes_); }

 private:
  std::vector<std::byte> bytes_;
};

struct Blob {
  std::string_view dtype;
  Bytes data;  // It points into the file.
  int padding_bits = 0;
};

// Throws Error unless a whole, well-formed record stands at `offset`.
Blob read_blob(Bytes file, uint64_t offset);

}  // namespace propane::mil
