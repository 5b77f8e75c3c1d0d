// Sets a command's flags from names and values, with no command line.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "commands/command.h"

namespace propane::commands {

// A name has no dashes before it, and may have underscores for hyphens. A switch takes "true" or
// "false". Throws Error, in the command line's words.
void set_by_name(const Command& command,
                 const std::vector<std::pair<std::string, std::string>>& values);

}  // namespace propane::commands
