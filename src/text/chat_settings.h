// Where a chat template and the tokens that it names come from.
#pragma once

#include <map>
#include <string>

namespace propane::text {

inline constexpr const char* kChatTemplateFile = "chat_template.jinja";

// What a tokenizer's files say besides its vocabulary.
struct ChatSettings {
  std::string source;       // The template, or empty.
  std::string tool_source;  // The one for chats with tools, where that is another.
  std::string origin;       // For messages.
  // Such as bos_token. Empty where the files say that there is none.
  std::map<std::string, std::string> special_tokens;
  std::string tool_origin;

  // `files` are contents by name, from `folder`. Throws Error.
  static ChatSettings read(const std::map<std::string, std::string>& files,
                           const std::string& folder);
};

// Reads a template that the user gave. Throws Error.
std::string read_template_file(const std::string& path);

}  // namespace propane::text
