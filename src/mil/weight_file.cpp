#include "mil/weight_file.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/error.h"
#include "base/shape.h"
#include "mil/values.h"

namespace propane::mil {
namespace {

// The layout is that of coremltools' MILBlob/Blob/StorageFormat.hpp.
constexpr uint32_t kVersion = 2;
constexpr uint32_t kSentinel = 0xDEADBEEF;

struct Header {
  uint32_t blob_count;
  uint32_t version;
  uint64_t reserved[7];
};

struct Record {
  uint32_t sentinel;
  uint32_t dtype_code;
  uint64_t size_bytes;
  uint64_t data_offset;
  uint64_t padding_bits;
  uint64_t reserved[4];
};

static_assert(sizeof(Header) == kBlobAlignmentBytes && sizeof(Record) == kBlobAlignmentBytes);
static_assert(std::endian::native == std::endian::little);

template <class T>
T load(Bytes file, uint64_t offset) {
  T value;
  std::memcpy(&value, file.data() + offset, sizeof(T));
  return value;
}

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> cause, Args&&... args) {
  throw Error("weight file: {}; use the weight.bin that was written with this model.mil",
              fmt::format(cause, std::forward<Args>(args)...));
}

}  // namespace

WeightWriter::WeightWriter(Bytes begun, size_t size_bytes) {
  bytes_.reserve(size_bytes);
  bytes_.assign(begun.begin(), begun.end());
}

uint64_t WeightWriter::next_offset(uint64_t size_bytes) {
  return size_bytes == 0 ? sizeof(Header)
                         : round_up(static_cast<int64_t>(size_bytes), kBlobAlignmentBytes);
}

uint64_t WeightWriter::add(std::string_view dtype, Bytes data, int padding_bits) {
  const uint64_t offset = add_zeros(dtype, data.size(), padding_bits);
  std::ranges::copy(data, bytes_.data() + offset + sizeof(Record));
  return offset;
}

uint64_t WeightWriter::add_zeros(std::string_view dtype, size_t size_bytes, int padding_bits) {
  const ElementType* element = find_element_type(dtype);
  PROPANE_CHECK(element != nullptr && element->blob_code != 0, "no blob can hold {}", dtype);
  PROPANE_CHECK(padding_bits >= 0 && padding_bits < 8 &&
                    (static_cast<int64_t>(size_bytes) * 8 - padding_bits) % element->bits == 0,
                "{} bytes are not a whole number of {}", size_bytes, dtype);

  Header header = bytes_.empty() ? Header{.version = kVersion} : load<Header>(bytes_, 0);
  ++header.blob_count;
  const uint64_t offset = next_offset(bytes_.size());
  const Record record{kSentinel, element->blob_code, size_bytes, offset + sizeof(Record),
                      static_cast<uint64_t>(padding_bits)};
  bytes_.resize(record.data_offset + size_bytes);
  std::memcpy(bytes_.data(), &header, sizeof(header));
  std::memcpy(bytes_.data() + offset, &record, sizeof(record));
  return offset;
}

Blob read_blob(Bytes file, uint64_t offset) {
  if (file.size() < sizeof(Header)) fail("{} bytes are too few for its header", file.size());
  if (const uint32_t version = load<Header>(file, 0).version; version != kVersion)
    fail("its version is {}, not {}", version, kVersion);
  if (offset < sizeof(Header) || offset % kBlobAlignmentBytes != 0)
    fail("offset {} is not a positive multiple of {}", offset, kBlobAlignmentBytes);
  if (offset > file.size() - sizeof(Record))
    fail("offset {} is past the last record of its {} bytes", offset, file.size());

  const auto record = load<Record>(file, offset);
  if (record.sentinel != kSentinel)
    fail("no record starts at offset {} (BLOBFILE names the record, not its data)", offset);
  const ElementType* element = find_element_type(record.dtype_code);
  if (element == nullptr) fail("the record at {} has unknown dtype {}", offset, record.dtype_code);
  if (record.data_offset < offset + sizeof(Record)) {
    fail("the record at {} puts its data at {}, not after itself (rule R29)", offset,
         record.data_offset);
  }
  if (record.data_offset > file.size() || record.size_bytes > file.size() - record.data_offset) {
    fail("the record at {} claims {} bytes from {}, but the file ends at {}", offset,
         record.size_bytes, record.data_offset, file.size());
  }
  // Files older than the sub-byte types may hold anything in that field.
  const uint64_t padding_bits = element->bits < 8 ? record.padding_bits : 0;
  const uint64_t bits = record.size_bytes * 8;
  if (padding_bits >= 8 || padding_bits > bits || (bits - padding_bits) % element->bits != 0)
    fail("the record at {} does not hold a whole number of {}", offset, element->name);
  return {element->name, file.subspan(record.data_offset, record.size_bytes),
          static_cast<int>(padding_bits)};
}

}  // namespace propane::mil
