// Running a MIL program on the emulator, from .npy files to .npy files.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/notice.h"
#include "engine/emu/emulator.h"

namespace propane::commands {

struct MilRunOptions {
  std::filesystem::path program;    // A model.mil, or its folder.
  std::vector<std::string> inputs;  // Each is NAME=PATH.
  std::filesystem::path out;
  std::string chip;
  engine::Numerics numerics = engine::Numerics::kFaithful;
  bool trace = false;
};

struct MilRunResult {
  struct Output {
    engine::Port port;
    std::filesystem::path path;
  };
  std::vector<Output> outputs;
  engine::Trace trace;  // Empty unless it was asked for.
};

// Throws Error, and then has written nothing, unless it was the writing that failed. Gives notice
// of each rule that target::check warns of.
MilRunResult run_mil(const MilRunOptions& options, const Notify& notify);

}  // namespace propane::commands
