// Modules: parts of propane that are built apart and loaded only when they are needed, so that it
// starts without the libraries that they link.
#pragma once

#include <filesystem>

namespace propane {

// The path in the environment's `variable`, or else the file beside this program or library, or
// else where it is installed. It need not exist.
std::filesystem::path find_module(const char* file, const char* variable);

// Returns the address of `symbol`, and leaves the module loaded. With `shares_symbols`, libraries
// that are loaded later see those of the module's own. Throws Error, with only the system's reason.
const void* load_module(const std::filesystem::path& path, const char* symbol, bool shares_symbols);

}  // namespace propane
