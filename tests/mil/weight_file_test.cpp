// tests/peers/test_mil.py also compares the reader and the writer with coremltools'.
#include "mil/weight_file.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "mil/dataflow.h"
#include "mil/parser.h"
#include "mil/values.h"
#include "support/files.h"

namespace propane::mil {
namespace {

std::vector<std::byte> counting(size_t size) {
  std::vector<std::byte> bytes(size);
  for (size_t i = 0; i < size; ++i) bytes[i] = static_cast<std::byte>(i + 1);
  return bytes;
}

TEST(WeightFile, ReadsBackAlignedRecords) {
  WeightWriter writer;
  EXPECT_EQ(writer.add("fp16", counting(66)), 64);
  EXPECT_EQ(writer.add("int4", counting(3), 4), 256);
  EXPECT_EQ(writer.bytes().size(), 323);
  const Blob first = read_blob(writer.bytes(), 64), second = read_blob(writer.bytes(), 256);
  EXPECT_EQ(first.dtype, "fp16");
  EXPECT_TRUE(std::ranges::equal(first.data, counting(66)));
  EXPECT_EQ(second.dtype, "int4");
  EXPECT_EQ(second.padding_bits, 4);
  EXPECT_TRUE(std::ranges::equal(second.data, counting(3)));
}

TEST(WeightFile, RefusesDamage) {
  WeightWriter writer;
  writer.add("fp16", counting(128));
  const Bytes file = writer.bytes();
  for (size_t size = 0; size < file.size(); ++size)
    EXPECT_THROW(read_blob(file.first(size), 64), Error) << size;
  for (const uint64_t offset : {0ULL, 65ULL, 128ULL, 256ULL, ~63ULL})
    EXPECT_THROW(read_blob(file, offset), Error) << offset;

  // The version, the sentinel, the dtype, the size twice and the data's offset twice.
  const std::pair<size_t, uint64_t> edits[] = {{4, 1},    {64, 0}, {68, 99},   {72, ~0ULL},
                                               {72, 127}, {80, 0}, {80, ~0ULL}};
  for (const auto& [place, value] : edits) {
    std::vector<std::byte> damaged = writer.bytes();
    std::memcpy(&damaged[place], &value, place < 72 ? 4 : 8);
    EXPECT_THROW(read_blob(damaged, 64), Error) << place;
  }
}

TEST(WeightFile, ReadsEveryBlobOfApplesFiles) {
  const auto corpus = test::shared_folder() / "mil-corpus";
  if (!exists(corpus)) GTEST_SKIP() << corpus << " is absent";
  int blobs = 0;
  for (const auto& entry : std::filesystem::directory_iterator(corpus)) {
    if (!entry.is_directory() || !exists(entry.path() / "weights")) continue;
    const MappedFile file(entry.path() / "weights/weight.bin");
    const Program program = parse_file(entry);
    for (const Operation& op : program.functions[0].operations) {
      for_each_value(op, [&](const Value& value) {
        const auto* reference = std::get_if<BlobRef>(&value.data);
        if (reference == nullptr) return;
        const Blob blob = read_blob(file.bytes(), reference->offset);
        EXPECT_EQ(blob.dtype, value.type.dtype);
        EXPECT_EQ(blob.data.size(), size_bytes(value.type));
        ++blobs;
      });
    }
  }
  EXPECT_GT(blobs, 0);
}

}  // namespace
}  // namespace propane::mil
