// Models that can be asked for by name.
#pragma once

#include "model/config.h"

namespace propane::model {

// The names are "tiny", "stories15m", "stories110m" and "qwen3-0.6b".
std::vector<std::string_view> preset_names();
std::optional<Config> find_preset(std::string_view name);

}  // namespace propane::model
