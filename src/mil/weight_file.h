// The file of constants that BLOBFILE points into, in Apple's layout.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "base/buffer.h"

namespace propane::mil {

// A program may have one weight file: macOS 27 refuses several.
inline constexpr std::string_view kWeightPath = "@model_path/weights/weight.bin";
// The file's header and each blob's record have this size, and start at a multiple of it.
inline constexpr uint64_t kBlobAlignmentBytes = 64;

class WeightWriter {
 public:
  // `dtype` is MIL's name for it. Returns the offset to give BLOBFILE. Packed elements of
  // under 8 bits may leave `padding_bits` of the last byte unused.
  uint64_t add(std::string_view dtype, Bytes data, int padding_bits = 0);
  // The whole file; empty until something is added.
  [[nodiscard]] const std::vector<std::byte>& bytes() const { return bytes_; }

 private:
  std::vector<std::byte> bytes_;
};

struct Blob {
  std::string_view dtype;
  Bytes data;  // Points into the file.
  int padding_bits = 0;
};

// Throws Error unless a whole, well-formed record stands at `offset`.
Blob read_blob(Bytes file, uint64_t offset);

}  // namespace propane::mil
