// A run's flags, as onlookers are told them.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "api/api.h"

namespace propane::api {

// Those that bear on what it learns, or how fast, with their defaults worked out.
std::map<std::string, std::string> list_settings(const TrainOptions& options, const train::Job& job,
                                                 const std::optional<model::Lora>& lora,
                                                 const std::string& device);

}  // namespace propane::api
