#include "train/run_info.h"

#include <algorithm>
#include <array>

namespace propane::train {
namespace {

constexpr std::array<std::string_view, 7> kStateNames = {
    "running", "finished", "interrupted", "failed", "killed", "waiting", "unknown"};

std::string text_of(const Json& value) { return value.is_null() ? "" : value.string(); }
int64_t count_of(const Json& value) { return value.is_null() ? 0 : value.integer(); }

}  // namespace

std::string_view name_of(RunState state) { return kStateNames[static_cast<size_t>(state)]; }

JsonObject RunInfo::as_json() const {
  const auto text = [](const std::string& s) { return s.empty() ? "null" : to_json(s); };
  const auto count = [](int64_t n) { return n == 0 ? "null" : to_json(n); };
  JsonObject flags;
  for (const auto& [flag, value] : settings) flags.add(flag, value);
  return JsonObject()
      .add("state", name_of(state))
      .add_raw("error", text(error))
      .add_raw("model", text(model))
      .add_raw("device", text(device))
      .add_raw("description", text(description))
      .add_raw("parameters", count(parameters))
      .add_raw("steps", count(steps))
      .add_raw("tokenizer", text(tokenizer))
      .add("val_bytes_per_token", val_bytes_per_token)
      .add("settings", flags);
}

RunInfo RunInfo::parse(std::string_view text, const std::string& source) {
  const Json json = Json::parse(text, source, "going on without it");
  const auto index = std::ranges::find(kStateNames, json["state"].string()) - kStateNames.begin();
  RunInfo info{.state = index <= static_cast<int>(RunState::kFailed) ? static_cast<RunState>(index)
                                                                     : RunState::kUnknown,
               .error = text_of(json["error"]),
               .model = text_of(json["model"]),
               .device = text_of(json["device"]),
               .description = text_of(json["description"]),
               .parameters = count_of(json["parameters"]),
               .steps = count_of(json["steps"]),
               .tokenizer = text_of(json["tokenizer"])};
  if (const Json bytes = json["val_bytes_per_token"]; !bytes.is_null()) {
    info.val_bytes_per_token = bytes.number(0);
  }
  for (const std::string& flag : json["settings"].keys()) {
    info.settings[flag] = text_of(json["settings"][flag]);
  }
  return info;
}

}  // namespace propane::train
