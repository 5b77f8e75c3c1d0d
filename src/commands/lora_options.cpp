#include "commands/lora_options.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/error.h"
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

void LoraOptions::follow(const model::Lora& adapter) {
  if (adapter.rank < 1 || adapter.rank > kMaxLoraRank) {
    throw Error(
        "--adapter: has rank {}, and propane trains ranks from 1 to {}; merge it with `propane "
        "export`, and train on that",
        adapter.rank, kMaxLoraRank);
  }
  const auto refuse_if = [](bool differs, const char* flag, const auto& own) {
    if (differs)
      throw Error("{}: contradicts --adapter, which has {}; leave the flag out", flag, own);
  };
  const auto sorted = [](const std::vector<std::string>& names) {
    return std::set(names.begin(), names.end());
  };
  refuse_if(rank != 0 && rank != adapter.rank, "--lora-rank", adapter.rank);
  refuse_if(alpha && alpha != adapter.alpha, "--lora-alpha", adapter.alpha);
  refuse_if(!targets.empty() && sorted(targets) != sorted(adapter.targets), "--lora-targets",
            fmt::to_string(fmt::join(adapter.targets, ",")));
  *this = {adapter.rank, adapter.alpha, adapter.targets};
}

}  // namespace propane::commands
