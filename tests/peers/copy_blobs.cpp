// copy_blobs FROM TO OFFSET...: reads each blob, writes it to a new file, and prints its new
// offset, its dtype and its bytes.
#include <fmt/format.h>

#include <cstdio>

#include "base/atomic_file.h"
#include "base/mapped_file.h"
#include "mil/weight_file.h"

int main(int argc, char** argv) try {
  using namespace propane;
  if (argc < 3) return 2;
  const MappedFile file(argv[1]);
  mil::WeightWriter writer;
  for (int i = 3; i < argc; ++i) {
    const mil::Blob blob = mil::read_blob(file.bytes(), std::stoull(argv[i]));
    fmt::print("{} {} ", writer.add(blob.dtype, blob.data, blob.padding_bits), blob.dtype);
    for (const std::byte byte : blob.data) fmt::print("{:02x}", static_cast<int>(byte));
    fmt::print("\n");
  }
  write_file(argv[2], writer.bytes());
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
