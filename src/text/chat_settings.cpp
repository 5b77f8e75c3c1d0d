#include "text/chat_settings.h"

#include <algorithm>
#include <filesystem>

#include "base/json.h"
#include "base/json_writer.h"
#include "base/refusal.h"
#include "base/text_input.h"
#include "text/tokenizer_files.h"

namespace propane::text {
namespace {

constexpr std::string_view kNamedFolder = "additional_chat_templates/";
// transformers keeps this field, but does not use it.
constexpr const char* kSystemField = "propane_system_prompt";

bool is_object(const Json& field) { return field.dump().starts_with('{'); }

// A token is a string, or an object that has one. Other fields, such as add_bos_token, end alike.
void read_special_tokens(const Json& config, ChatSettings& settings) {
  for (const std::string& name : config.keys()) {
    if (!name.ends_with("_token")) continue;
    const Json field = is_object(config[name]) ? config[name]["content"] : config[name];
    const bool is_standard = std::ranges::count(kTokenRoles, name) > 0;
    if (!is_standard && !field.dump().starts_with('"')) continue;
    std::string& token = settings.special_tokens[name];
    if (token.empty() && !field.is_null()) token = field.string();
  }
  if (const Json more = config["extra_special_tokens"]; is_object(more)) {
    read_special_tokens(more, settings);
  }
}

// Of a model's named templates, transformers chooses only these two by itself.
void add_template(std::string_view name, const std::string& source, const std::string& origin,
                  ChatSettings& settings) {
  if (name != "default" && name != "tool_use") return;
  (name == "default" ? settings.source : settings.tool_source) = source;
  (name == "default" ? settings.origin : settings.tool_origin) = origin;
}

void read_templates(const Json& field, const std::string& origin, ChatSettings& settings) {
  if (field.is_array()) {
    for (const Json& named : field.items()) {
      add_template(named["name"].string(), named["template"].string(), origin, settings);
    }
  } else if (field.is_null() || is_object(field)) {
    for (const std::string& name : field.keys()) {
      add_template(name, field[name].string(), origin, settings);
    }
  } else {
    add_template("default", field.string(), origin, settings);
  }
}

}  // namespace

ChatSettings ChatSettings::read(const std::map<std::string, std::string>& files,
                                const std::string& folder) {
  ChatSettings settings;
  const auto path_of = [&](const std::string& name) {
    return folder.empty() ? name : folder + "/" + name;
  };
  bool has_template_files = files.contains(kChatTemplateFile);
  if (has_template_files) {
    add_template("default", files.at(kChatTemplateFile), path_of(kChatTemplateFile), settings);
  }
  for (const auto& [name, contents] : files) {
    if (!name.starts_with(kNamedFolder)) continue;
    add_template(std::filesystem::path(name).stem().string(), contents, path_of(name), settings);
    has_template_files = true;
  }
  for (const std::string name : {kTokenizerConfigFile, "special_tokens_map.json"}) {
    if (!files.contains(name)) continue;
    const Json config = Json::parse(files.at(name), path_of(name), "get the model's file again");
    read_special_tokens(config, settings);
    if (const Json system = config[kSystemField]; !system.is_null())
      settings.system = system.string();
    if (!has_template_files) read_templates(config["chat_template"], path_of(name), settings);
  }
  return settings;
}

void write_system_prompt(const std::string& system, std::map<std::string, std::string>& files) {
  std::string& text = files.try_emplace(kTokenizerConfigFile, "{}").first->second;
  JsonValue config = JsonValue::parse(Json::parse(text, kTokenizerConfigFile, "").dump());
  config[kSystemField] = system;
  text = json_page(config);
}

void ChatSettings::replace_template(std::string new_source, std::string new_origin) {
  source = std::move(new_source);
  origin = std::move(new_origin);
  tool_source.clear();
}

std::string read_template_file(const std::string& path) {
  if (path == "none") return "";
  const Remedy asked{Setting::kChatTemplate, path};
  if (!std::filesystem::is_regular_file(path) || extension_of(path) == ".json") {
    throw Refusal("is not a template",
                  {advise("give a file of Jinja, such as a", {}, kChatTemplateFile)}, asked);
  }
  std::string source = read_text(path);
  if (source.empty()) throw Refusal("is empty", {advise("give a template")}, asked);
  return source;
}

}  // namespace propane::text
