#include "train/run_info.h"

#include <algorithm>
#include <array>

#include "base/json.h"
#include "base/json_writer.h"
#include "text/private_paths.h"

namespace propane::train {
namespace {

constexpr std::array<std::string_view, 7> kStateNames = {
    "running", "finished", "interrupted", "failed", "killed", "waiting", "unknown"};

std::string text_of(const Json& value) { return value.is_null() ? "" : value.string(); }
int64_t count_of(const Json& value) { return value.is_null() ? 0 : value.integer(); }

std::map<std::string, std::string> texts_of(const Json& object) {
  std::map<std::string, std::string> texts;
  for (const std::string& key : object.keys()) texts[key] = text_of(object[key]);
  return texts;
}

}  // namespace

std::string_view name_of(RunState state) { return kStateNames[static_cast<size_t>(state)]; }

RunInfo RunInfo::shareable() const {
  RunInfo info = *this;
  info.error = text::without_private_paths(error);
  info.model = text::without_private_path(model);
  for (auto& [flag, value] : info.settings) value = text::without_private_path(value);
  return info;
}

JsonValue RunInfo::as_json() const {
  const auto text = [](const std::string& s) { return s.empty() ? JsonValue() : JsonValue(s); };
  const auto count = [](int64_t n) { return n == 0 ? JsonValue() : JsonValue(n); };
  const RunInfo safe = shareable();
  return {{"state", name_of(state)},
          {"error", text(safe.error)},
          {"model", text(safe.model)},
          {"device", text(device)},
          {"description", text(description)},
          {"parameters", count(parameters)},
          {"model_parameters", count(model_parameters)},
          {"steps", count(steps)},
          {"tokenizer", text(tokenizer)},
          {"val_bytes_per_token", val_bytes_per_token},
          {"settings", safe.settings},
          {"config", config}};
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
               .model_parameters = count_of(json["model_parameters"]),
               .steps = count_of(json["steps"]),
               .tokenizer = text_of(json["tokenizer"])};
  if (const Json bytes = json["val_bytes_per_token"]; !bytes.is_null()) {
    info.val_bytes_per_token = bytes.number(0);
  }
  info.settings = texts_of(json["settings"]);
  info.config = texts_of(json["config"]);
  return info;
}

}  // namespace propane::train
