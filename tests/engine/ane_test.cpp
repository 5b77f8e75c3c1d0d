// The parts of the driver that need no framework. `make test-driver` has the rest.
#include <dlfcn.h>
#include <gtest/gtest.h>

#include <chrono>
#include <optional>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/mapped_file.h"
#include "engine/ane/machine.h"
#include "engine/ane/power.h"
#include "engine/ane/staging.h"
#include "support/files.h"

namespace propane::engine {
namespace {

TEST(PowerMeter, SumsTheEnginesChannelsBetweenMovementsOfTheCounters) {
  using namespace std::chrono_literals;
  EXPECT_EQ(PowerMeter::open("/no/such/library"), nullptr);
  EXPECT_EQ(PowerMeter::open(""), nullptr);  // This program, which lacks the symbols.

  void* library = dlopen(IO_REPORT_STANDIN, RTLD_NOW);
  ASSERT_NE(library, nullptr);
  const auto add = reinterpret_cast<void (*)(const char*, const char*, int64_t)>(
      dlsym(library, "standin_add_energy"));
  const auto refuse = reinterpret_cast<void (*)(bool)>(dlsym(library, "standin_refuse"));
  const auto alive = reinterpret_cast<size_t (*)()>(dlsym(library, "standin_alive"));
  refuse(true);
  EXPECT_EQ(PowerMeter::open(IO_REPORT_STANDIN), nullptr);
  refuse(false);

  auto meter = PowerMeter::open(IO_REPORT_STANDIN);
  ASSERT_NE(meter, nullptr);
  const PowerMeter::Clock::time_point start;
  add("ANE0_0", "mJ", 1'000'000);  // Some of it from before the run.
  EXPECT_FALSE(meter->read(start));
  add("ANE0_0", "mJ", 3000);
  add("ANE0_1", "uJ", 2'000'000);
  add("ANE1", "nJ", 1'000'000'000);
  add("ANE2", "ticks", 7);
  add("CPU Energy", "mJ", 9000);
  EXPECT_FALSE(meter->read(start + 500ms));
  EXPECT_NEAR(meter->read(start + 2s).value_or(0), 3, 1e-9);

  EXPECT_FALSE(meter->read(start + 4s));  // The counters stand still, and then jump.
  refuse(true);
  EXPECT_FALSE(meter->read(start + 6s));
  refuse(false);
  add("ANE0_0", "mJ", 20'000);
  EXPECT_NEAR(meter->read(start + 12s).value_or(0), 2, 1e-9);
  add("ANE0_0", "mJ", -20'000);
  EXPECT_FALSE(meter->read(start + 14s));
  meter.reset();
  EXPECT_EQ(alive(), 0);
}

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
