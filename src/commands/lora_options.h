// What `--lora-rank`, `--lora-alpha` and `--lora-targets` ask for.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/config.h"
#include "model/lora.h"

namespace propane::commands {

inline constexpr int64_t kMaxLoraRank = 1024;

struct LoraOptions {
  int64_t rank = 0;                  // A rank of 0 trains every weight.
  std::optional<double> alpha;       // The default is twice the rank.
  std::vector<std::string> targets;  // An empty list selects every projection.

  // Returns nothing if every weight is trained. Targets come in the model's order. Throws Error.
  [[nodiscard]] std::optional<model::Lora> resolve(const model::Config& config) const;
  // Takes the shape of an adapter that is to be trained further. Throws Error if a flag differs.
  void follow(const model::Lora& adapter);
};

}  // namespace propane::commands
