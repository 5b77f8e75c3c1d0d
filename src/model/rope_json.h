// RoPE's fields of `config.json`. transformers 4 has rope_theta and rope_scaling, and version 5
// gathers both in rope_parameters.
#pragma once

#include "base/json_writer.h"
#include "model/config_fields.h"

namespace propane::model {

// `parameters` is the group of version 5. It needs config.max_positions. Throws Error.
void read_rope(ConfigFields& json, const Json& parameters, Config& config);
void print_rope(const Config& config, JsonValue& json);

}  // namespace propane::model
