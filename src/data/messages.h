// Chat messages as OpenAI, ShareGPT and their relatives spell them, in transformers' spelling.
#pragma once

#include <optional>
#include <string>

#include "text/jinja/value.h"

namespace propane::data {

namespace jinja = text::jinja;

struct Message {
  jinja::Value value;
  std::optional<bool> is_learned;  // Empty unless the message has a weight.
};

// `name` says where the message is, such as "messages[0]". These throw Error.
Message read_message(const jinja::Value& message, const std::string& name);
// The text of a string, or of a list of text parts.
std::string read_content(const jinja::Value& content, const std::string& name);

jinja::Value make_message(std::string role, std::string content);
// A copy of `object`, which must have a field `key`, with another value in that field.
jinja::Value with_field(const jinja::Value& object, const std::string& key,
                        const jinja::Value& value);
// A tool, or a call of one, from the bare function that older forms give.
jinja::Value as_function(const jinja::Value& function);

// Exports from tables fill in null or an empty list for every field that another row has.
bool is_empty_field(const jinja::Value& value);
// Whether a weight or a label says yes or no. Empty if it is neither 1, 0, true nor false.
std::optional<bool> read_switch(const jinja::Value& value);
// The list that `value` is, or that it holds as a string of JSON. Throws Error.
jinja::Value::Items read_list(const jinja::Value& value, const std::string& name);
// Throws an Error that says what `value` is and what it must be.
[[noreturn]] void refuse_kind(const jinja::Value& value, const std::string& name,
                              const char* wanted);

}  // namespace propane::data
