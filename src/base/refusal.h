// An error that other settings would avoid. The layer that finds it knows which settings those are,
// and only the commands know what their users call them.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"

namespace propane {

enum class Setting {
  kBatchSize,
  kContext,
  kDevice,
  kLearningRate,
  kLoraRank,
  kPlan,
  kPrefillDevice,
  kQuantize,
  kRecompute,
  kSequenceLength,
};

// It reads as: before, the setting's name, after. "a smaller" kContext, or kDevice "cpu".
struct Remedy {
  std::optional<Setting> setting;
  std::string after{};
  std::string before{};
};

// Its message is the cause alone.
class Refusal : public Error {
 public:
  Refusal(const std::string& cause, std::vector<Remedy> ways, std::optional<Remedy> asked = {})
      : Error("{}", cause), remedies(std::move(ways)), subject(std::move(asked)) {}

  std::vector<Remedy> remedies;   // Any one of them will do.
  std::optional<Remedy> subject;  // The setting that was refused, if one is to blame.
};

}  // namespace propane
