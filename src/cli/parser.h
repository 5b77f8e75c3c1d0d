// Reads a command line against a tree of commands.
#pragma once

#include "cli/command.h"

namespace propane::cli {

// Sets the flags of the command that the line names, and returns that command; or prints the help
// or the version, and returns null. Throws Error.
const Command* parse(const Command& root, int argc, const char* const* argv);

}  // namespace propane::cli
