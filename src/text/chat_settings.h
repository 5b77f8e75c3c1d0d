// Where a chat template and the tokens that it names come from.
#pragma once

#include <map>
#include <optional>
#include <string>

namespace propane::text {

inline constexpr const char* kChatTemplateFile = "chat_template.jinja";

// Holds what a tokenizer's files say besides its vocabulary.
struct ChatSettings {
  std::string source;       // This is the template, which may be empty.
  std::string tool_source;  // Chats with tools use this template, if it is set.
  std::string origin;       // Messages name the template by this.
  // The keys are such as bos_token. A value is empty if the files say that there is no such token.
  std::map<std::string, std::string> special_tokens;
  std::string tool_origin;
  std::optional<std::string> system;  // A chat that has no system message gets this one.

  void replace_template(std::string new_source, std::string new_origin);

  // `files` are contents by name, from `folder`. Throws Error.
  static ChatSettings read(const std::map<std::string, std::string>& files,
                           const std::string& folder);
};

// Has a tokenizer's `files` give this ChatSettings::system.
void write_system_prompt(const std::string& system, std::map<std::string, std::string>& files);

// Reads a template that the user named. "none" stands for an empty one. Throws Error.
std::string read_template_file(const std::string& path);

}  // namespace propane::text
