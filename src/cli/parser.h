// Reads a command line against a tree of commands. No header includes CLI11, which is slow to
// compile.
#pragma once

#include "commands/command.h"

namespace propane::cli {

// Sets the flags of the command that the line names, and returns that command; or prints the help
// or the version, and returns null. Throws Error.
const commands::Command* parse(const commands::Command& root, int argc, const char* const* argv);

}  // namespace propane::cli
