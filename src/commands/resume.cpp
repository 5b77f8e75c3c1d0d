#include "commands/resume.h"

#include <fmt/ranges.h>

#include "base/error.h"
#include "base/json.h"
#include "base/json_writer.h"
#include "base/text_input.h"
#include "train/run_folder.h"

namespace propane::commands {
namespace {

std::string as_typed(const JsonValue& value) {
  if (!value.is_array()) return value.is_string() ? value.get<std::string>() : value.dump();
  std::vector<std::string> items;
  for (const JsonValue& item : value) items.push_back(as_typed(item));
  return fmt::to_string(fmt::join(items, ","));
}

// A run can do without this file: where a flag that is lost with it bears on the result, the
// checkpoint names the difference.
train::RunInfo read_info(const std::filesystem::path& file) {
  try {
    return train::RunInfo::parse(read_text(file), file.string());
  } catch (const Error&) {
    return {};
  }
}

}  // namespace

std::string read_stored_flags(const std::filesystem::path& out, const std::string& header) {
  const train::RunInfo info = read_info(out / train::RunFolder::kInfo);
  JsonValue flags = info.settings;
  // The engine may be missing here, and `auto` takes it wherever it is not.
  if (info.device != "cpu" && info.device != "emu") flags.erase("device");

  JsonValue checkpoint = JsonValue::parse(Json::parse(header, out.string(), "delete it").dump());
  for (const char* group : {"fixed", "adjustable"}) {
    for (const auto& [name, value] : checkpoint[group].items()) {
      const bool is_checksum = name == "model" || name == "tokenizer" || name == "data";
      if (!is_checksum) flags[name] = as_typed(value);
    }
  }
  // The first release names its precision nowhere else, and its `auto` could be bf16.
  for (const char* precision : {"bf16", "int16", "fp32"}) {
    if (flags.contains(kRulesKey) || flags.contains("precision")) break;
    if (info.description.starts_with(fmt::format("cpu ({},", precision)))
      flags["precision"] = precision;
  }
  return json_line(flags);
}

void inherit_flags(const std::string& stored, TrainOptions& options) {
  const JsonValue flags = JsonValue::parse(stored);
  options.reading.as_version1 = !flags.contains(kRulesKey);
  // What the user has replaced or turned off takes its companions with it.
  const bool has_lora = options.lora.rank > 0 || !options.given.contains("lora-rank");
  const bool samples = options.settings.sample_every > 0 || !options.given.contains("sample-every");
  for (const auto& [name, json] : flags.items()) {
    if (options.given.contains(name) || (name == "steps" && options.epochs) ||
        (name.starts_with("lora-") && !has_lora) || (name.starts_with("sample-") && !samples)) {
      continue;
    }
    const std::string value = json;
    if (value.starts_with(".../")) {
      throw Error("--{0}: was {1}, and a run keeps no absolute path; give --{0} again", name,
                  value);
    }
    try {
      options.set_flag(options, name, value);
    } catch (const Error& error) {
      throw Error("{}: the run's --{}: {}; give that flag", options.out.string(), name,
                  error.what());
    }
  }
}

}  // namespace propane::commands
