// Chat messages as OpenAI, ShareGPT and their relatives spell them, in transformers' spelling.
#pragma once

#include <optional>
#include <string>

#include "text/chat.h"

namespace propane::data {

namespace jinja = text::jinja;
using text::make_message;

struct Message {
  jinja::Value value;
  std::optional<bool> is_learned;  // It is empty unless the message has a weight.
};

// `name` says where the message is, such as "messages[0]". These throw Error.
Message read_message(const jinja::Value& message, const std::string& name);
// Returns the text of a string, or of a list of text parts.
std::string read_content(const jinja::Value& content, const std::string& name);

// Makes a tool, or a call of one, from the bare function that older forms give.
jinja::Value as_function(const jinja::Value& function);

// Exports from tables fill in null or an empty list for every field that another row has.
bool is_empty_field(const jinja::Value& value);
// Reads a weight or a label as yes or no. Returns nothing unless it is 1, 0, true or false.
std::optional<bool> read_switch(const jinja::Value& value);
// Returns the list that `value` is, or that it holds as a string of JSON. Throws Error.
jinja::Value::Items read_list(const jinja::Value& value, const std::string& name);
// Throws an Error that says what `value` is and what it must be.
[[noreturn]] void refuse_kind(const jinja::Value& value, const std::string& name,
                              const char* wanted);

}  // namespace propane::data
