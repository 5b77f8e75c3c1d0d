// Where propane keeps what it can make again.
#pragma once

#include <filesystem>
#include <string_view>

namespace propane {

// `name`, in propane's part of $XDG_CACHE_HOME or else of the system's cache folder. It may not
// exist yet. Empty if the user has no home.
std::filesystem::path cache_folder(std::string_view name);

}  // namespace propane
