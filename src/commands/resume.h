// What a run keeps of its flags, so that `--resume` can stand in for those that are left out.
#pragma once

#include <string>

#include "commands/api.h"

namespace propane::commands {

// The fixed values of a run hold this key, unless it reads data as the first release did.
inline constexpr const char* kRulesKey = "rules";

// The flags of the run in `out`, whose newest checkpoint has that header, as a line of JSON.
std::string read_stored_flags(const std::filesystem::path& out, const std::string& header);

// Sets the flags that were left out. Throws Error.
void inherit_flags(const std::string& stored, TrainOptions& options);

}  // namespace propane::commands
