#include "commands/wording.h"

#include <filesystem>

#include "base/refusal.h"

namespace propane::commands {
namespace {

std::string flag_of(Setting setting) {
  // clang-format off
  switch (setting) {
    case Setting::kAccumulation: return "--accum";
    case Setting::kBatchSize: return "--batch-size";
    case Setting::kChatTemplate: return "--chat-template";
    case Setting::kContext: return "--context";
    case Setting::kDecodeDevice: return "--decode-device";
    case Setting::kDevice: return "--device";
    case Setting::kDtype: return "--dtype";
    case Setting::kDumpIr: return "--dump-ir";
    case Setting::kEmit: return "--emit";
    case Setting::kFormat: return "--format";
    case Setting::kLearningRate: return "--lr";
    case Setting::kLoraRank: return "--lora-rank";
    case Setting::kMaskPrompt: return "--mask-prompt";
    case Setting::kModel: return "--model";
    case Setting::kNoScaling: return "--no-scaling";
    case Setting::kOutput: return "--out";
    case Setting::kOverwrite: return "--overwrite";
    case Setting::kPlan: return "--plan";
    case Setting::kPrefillDevice: return "--prefill-device";
    case Setting::kQuantize: return "--quantize";
    case Setting::kRecompute: return "--recompute";
    case Setting::kResume: return "--resume";
    case Setting::kSequenceLength: return "--seq-len";
    case Setting::kTokenizer: return "--tokenizer";
    case Setting::kTrace: return "--trace";
    case Setting::kWarmup: return "--warmup";
  }
  // clang-format on
  PROPANE_BUG("a setting has no flag");
}

std::string phrase(const Remedy& remedy, std::string text) {
  for (const std::string& part :
       {remedy.before, remedy.setting ? flag_of(*remedy.setting) : "", remedy.after}) {
    text += (text.empty() || part.empty() ? "" : " ") + part;
  }
  return text;
}

}  // namespace

std::string message_of(const std::exception& error) {
  if (const auto* failure = dynamic_cast<const std::filesystem::filesystem_error*>(&error)) {
    return fmt::format("{}: {}; check the path and its permissions", failure->path1().string(),
                       failure->code().message());
  }
  const auto* refusal = dynamic_cast<const Refusal*>(&error);
  if (refusal == nullptr) return error.what();
  std::string text = (refusal->subject ? phrase(*refusal->subject, "") + ": " : "") + error.what();
  const std::vector<Remedy>& ways = refusal->remedies;
  for (size_t i = 0; i < ways.size(); ++i) {
    text += i == 0 ? "; " : i + 1 < ways.size() ? ", " : ", or ";
    text += phrase(ways[i], i > 0 && ways[i].verb == ways[i - 1].verb ? "" : ways[i].verb);
  }
  return text;
}

void with_wording(const std::function<void()>& work) {
  try {
    work();
  } catch (const Refusal& refusal) {
    throw Error("{}", message_of(refusal));
  } catch (const std::filesystem::filesystem_error& error) {
    throw Error("{}", message_of(error));
  }
}

}  // namespace propane::commands
