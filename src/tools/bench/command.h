// What the commands under `propane bench` share. A new one fills a Report, and is listed in
// bench_command().
#pragma once

#include <optional>

#include "commands/commands.h"
#include "tools/bench/report.h"

namespace propane::tools::bench {

using commands::Command;
using commands::Console;
using commands::ExitStatus;

struct BenchFlags {
  commands::DeviceOptions device;
  std::optional<int64_t> runs;
  bool small = false;
  std::string model;

  [[nodiscard]] std::string model_name() const {
    return !model.empty() ? model : small ? "tiny" : "stories110m";
  }
};

// Adds the flags of add_hardware, --runs and --small.
void add_bench_flags(Command& command, BenchFlags& flags);
// `backend` is the device's own, or the CPU if its engine has given way.
Subject subject_of(const device::Device& device, device::Backend backend);
// Returns kFailure if a row failed.
ExitStatus print_report(const Report& report, Console& console);

Command bench_command();
Command bench_train_command();
Command bench_generate_command();

}  // namespace propane::tools::bench
