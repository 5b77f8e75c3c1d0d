#include "commands/lora_options.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "model/decoder.h"
#include "model/family.h"

namespace propane::commands {

std::optional<model::Lora> LoraOptions::resolve(const model::Config& config) const {
  if (rank == 0) {
    if (!alpha && targets.empty()) return std::nullopt;
    throw Error("{}: has no effect without LoRA; add --lora-rank, such as 8",
                alpha ? "--lora-alpha" : "--lora-targets");
  }
  std::vector<std::string> names = model::family_of(config).projections;
  for (const std::string& target : targets) {
    if (std::ranges::count(names, target) > 0) continue;
    throw Error("--lora-targets: this model has no projection '{}'; choose from {}", target,
                fmt::join(names, ", "));
  }
  if (!targets.empty()) {
    std::erase_if(names, [&](const auto& name) { return std::ranges::count(targets, name) == 0; });
  }
  return model::Lora{rank, alpha.value_or(2 * static_cast<double>(rank)), std::move(names)};
}

}  // namespace propane::commands
