// The `layer_types` of `config.json`, and the window of the sliding layers.
#pragma once

#include <functional>

#include "model/config_fields.h"

namespace propane::model {

// A family has one `other` type beside full attention. If the config does not list the types,
// `is_other` says which layers have it. These need config.layers.
void read_layer_types(ConfigFields& json, Config& config, LayerType other,
                      const std::function<bool(int64_t)>& is_other);
void read_sliding_layers(ConfigFields& json, Config& config,
                         const std::function<bool(int64_t)>& slides);

std::vector<std::string_view> layer_type_names(const Config& config);

}  // namespace propane::model
