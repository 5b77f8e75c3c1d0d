// Flags that mean the same in every command.
#pragma once

#include <string>

#include "cli/command.h"
#include "engine/emu/emulator.h"

namespace propane::cli {

void add_json(Command& command, bool& json);
// Takes effect as it is read.
void add_threads(Command& command);
// These two set their defaults. target::find_chip checks the name.
void add_chip(Command& command, std::string& chip);
void add_numerics(Command& command, engine::Numerics& numerics);
void add_model(Command& command, std::string& model);
void add_seed(Command& command, int64_t& seed);

}  // namespace propane::cli
