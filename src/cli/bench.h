// What the commands under `propane bench` share. A new one fills a Report, and is listed in
// bench_command().
#pragma once

#include <optional>

#include "cli/command.h"
#include "commands/device.h"
#include "tools/bench/report.h"

namespace propane::cli {

struct BenchFlags {
  commands::DeviceOptions device;
  std::optional<int64_t> runs;
  bool small = false;
  bool json = false;
};

// Those of add_device, and --runs, --small and --json.
void add_bench_flags(Command& command, BenchFlags& flags);
// Call it after opening a session, when an engine that failed its self-check has given way.
tools::bench::Subject subject_of(const commands::Device& device);
// Returns kFailure if a row failed.
ExitStatus print_report(const tools::bench::Report& report, const BenchFlags& flags);

Command bench_train_command();
Command bench_generate_command();

}  // namespace propane::cli
