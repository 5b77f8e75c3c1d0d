// What `--lora-rank`, `--lora-alpha` and `--lora-targets` ask for.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/config.h"
#include "model/lora.h"

namespace propane::commands {

struct LoraOptions {
  int64_t rank = 0;                  // 0 trains every weight.
  std::optional<double> alpha;       // Empty for twice the rank.
  std::vector<std::string> targets;  // Empty for every projection.

  // Empty if every weight is trained. The targets come in the model's order. Throws Error.
  [[nodiscard]] std::optional<model::Lora> resolve(const model::Config& config) const;
};

}  // namespace propane::commands
