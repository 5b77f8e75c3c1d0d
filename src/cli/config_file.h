// Flags from a TOML file.
#pragma once

#include <filesystem>
#include <functional>
#include <vector>

#include "commands/command.h"

namespace propane::cli {

// Gives `command` the file's flags, but for those that the command line has settled, and returns
// them. Throws an Error that names the file.
std::vector<const commands::Flag*> apply_config_file(
    const std::filesystem::path& file, const commands::Command& command,
    const std::function<bool(const commands::Flag&)>& is_on_command_line);

}  // namespace propane::cli
