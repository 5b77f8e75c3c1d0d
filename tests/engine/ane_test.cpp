// The parts of the driver that need no framework. `make test-driver` has the rest.
#include <gtest/gtest.h>

#include <optional>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/mapped_file.h"
#include "engine/ane/machine.h"
#include "engine/ane/staging.h"
#include "support/files.h"

namespace propane::engine {
namespace {

TEST(Machine, MapsAProcessorToTheNearestChip) {
  const auto name = [](const char* processor) {
    const target::Chip* chip = chip_of_processor(processor);
    return chip != nullptr ? chip->name : "none";
  };
  EXPECT_EQ(name("Apple M1"), "m1");
  EXPECT_EQ(name("Apple M4 Max"), "m4-max");
  EXPECT_EQ(name("Apple M2 Pro (Virtual)"), "m2-pro");
  EXPECT_EQ(name("Apple M4 Ultra"), "m4");
  EXPECT_EQ(name("Apple M10"), "m5");
  EXPECT_EQ(name("Intel(R) Core(TM) i9-9980HK CPU @ 2.40GHz"), "none");
  EXPECT_EQ(name("VirtualApple @ 2.50GHz processor"), "none");  // Rosetta.
}

TEST(StagingFolder, IsRemovedByItsLastUser) {
  const test::Scratch scratch;
  const std::filesystem::path path = scratch / "hash";
  const std::array weights = {std::byte{'w'}};
  std::optional<ane::StagingFolder> first(std::in_place, path, "text", weights);
  {
    const ane::StagingFolder second(path, "text", weights);
    first.reset();
    EXPECT_EQ(MappedFile(path / "model.mil").text(), "text");
    EXPECT_EQ(MappedFile(path / "weights/weight.bin").text(), "w");
  }
  EXPECT_FALSE(exists(path));
}

TEST(StagingFolder, LeavesAloneWhatIsInItsWay) {
  const test::Scratch scratch;
  write_file(scratch / "file", "mine");
  make_folder(scratch / "folder");
  create_directory_symlink(scratch / "folder", scratch / "link");
  EXPECT_THROW(ane::StagingFolder(scratch / "file", "text", {}), DeviceError);
  EXPECT_THROW(ane::StagingFolder(scratch / "link", "text", {}), DeviceError);
  EXPECT_EQ(MappedFile(scratch / "file").text(), "mine");
  EXPECT_TRUE(is_empty(scratch / "folder"));
}

}  // namespace
}  // namespace propane::engine
