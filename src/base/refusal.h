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
  kAccumulation,
  kBatchSize,
  kChatTemplate,
  kContext,
  kDecodeDevice,
  kDevice,
  kDtype,
  kDumpIr,
  kEmit,
  kFormat,
  kLearningRate,
  kLoraRank,
  kMaskPrompt,
  kModel,
  kNoScaling,
  kOutput,
  kOverwrite,
  kPlan,
  kPrefillDevice,
  kQuantize,
  kRecompute,
  kResume,
  kSequenceLength,
  kTokenizer,
  kTrace,
  kWarmup,
};

// It reads as: verb, before, the setting's name, after. Use "a smaller" kContext, or kDevice "cpu".
struct Remedy {
  std::optional<Setting> setting;
  std::string after{};
  std::string before{};
  std::string verb = "use";
};

inline Remedy advise(std::string verb, std::optional<Setting> setting = {},
                     std::string after = {}) {
  return {.setting = setting, .after = std::move(after), .verb = std::move(verb)};
}

inline Remedy another_output() { return advise("choose another", Setting::kOutput); }

// Its message is the cause alone.
class Refusal : public Error {
 public:
  Refusal(const std::string& cause, std::vector<Remedy> ways, std::optional<Remedy> asked = {})
      : Error("{}", cause), remedies(std::move(ways)), subject(std::move(asked)) {}

  std::vector<Remedy> remedies;   // Any one of them will do.
  std::optional<Remedy> subject;  // This is the setting that was refused, if one is to blame.
};

// Throws `error` with `message` in place of its own, and keeps its remedies if it has any.
[[noreturn]] inline void rethrow_as(const Error& error, const std::string& message) {
  const auto* refusal = dynamic_cast<const Refusal*>(&error);
  if (refusal == nullptr) throw Error("{}", message);
  throw Refusal(message, refusal->remedies, refusal->subject);
}

}  // namespace propane
