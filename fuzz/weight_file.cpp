// At any offset of any file, a blob is either refused with an Error or can be written again.
#include "mil/weight_file.h"

#include <algorithm>
#include <cstdint>

#include "base/error.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace propane;
  const Bytes file = std::as_bytes(std::span(data, size));
  for (uint64_t offset = 0; offset <= size + 64; offset += 32) {
    mil::Blob blob;
    try {
      blob = mil::read_blob(file, offset);
    } catch (const Error&) {
      continue;
    }
    mil::WeightWriter writer;
    const uint64_t written = writer.add(blob.dtype, blob.data, blob.padding_bits);
    const mil::Blob again = mil::read_blob(writer.bytes(), written);
    PROPANE_CHECK(again.dtype == blob.dtype && std::ranges::equal(again.data, blob.data),
                  "the blob at {} changes when it is written", offset);
  }
  return 0;
}
