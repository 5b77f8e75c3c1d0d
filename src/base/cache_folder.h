// Where propane keeps what it can make again.
#pragma once

#include <filesystem>
#include <string_view>

namespace propane {

// Returns the path of `name` in propane's part of $XDG_CACHE_HOME, or else of the system's cache
// folder. The folder may not exist yet. The path is empty if the user has no home.
std::filesystem::path cache_folder(std::string_view name);

}  // namespace propane
