#include "data/messages.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/text_input.h"
#include "data/records.h"

namespace propane::data {
namespace {

using jinja::Value;
using Holds = Value::Kind;
using Alias = std::pair<std::string_view, std::string_view>;

constexpr auto kFields = std::to_array<Alias>({
    {"role", "role"},
    {"from", "role"},
    {"content", "content"},
    {"value", "content"},
    {"weight", "weight"},
    {"loss_weight", "weight"},
    {"loss", "weight"},
    {"train", "weight"},
    {"training", "weight"},
});

constexpr auto kRoles = std::to_array<Alias>({
    {"system", "system"},
    {"user", "user"},
    {"human", "user"},
    {"assistant", "assistant"},
    {"gpt", "assistant"},
    {"chatgpt", "assistant"},
    {"model", "assistant"},
    {"bot", "assistant"},
    {"ai", "assistant"},
    {"tool", "tool"},
    {"function", "tool"},
    {"observation", "tool"},
    {"function_response", "tool"},
});

std::string resolve(std::span<const Alias> aliases, const std::string& name) {
  const auto found = std::ranges::find(aliases, ascii_lower(name), &Alias::first);
  return found != aliases.end() ? std::string(found->second) : name;
}

Value as_tool_calls(const Value& functions, const std::string& name) {
  Value::Items calls = functions.is(Holds::kList) ? functions.items() : Value::Items{functions};
  for (Value& call : calls) {
    if (!call.is(Holds::kDict)) refuse_kind(call, name, "a JSON object with a name and arguments");
    call = as_function(call);
  }
  return Value::list(std::move(calls));
}

}  // namespace

Message read_message(const Value& message, const std::string& name) {
  if (!message.is(Holds::kDict)) refuse_kind(message, name, "an object with a role and content");
  Value::Fields fields;
  Value content, calls;
  std::optional<bool> is_learned;
  for (const auto& [spelling, value] : message.fields()) {
    const std::string key = resolve(kFields, spelling);
    if (is_empty_field(value)) continue;
    if (key == "content") {
      content = value;
    } else if (key == "weight") {
      is_learned = read_switch(value);
      if (is_learned) continue;
      throw Error("{}.{} is {:.100}, and propane weighs all targets alike; give 0 or 1", name,
                  spelling, value.json());
    } else if (key == "tool_calls") {
      calls = Value::list(read_list(value, name + ".tool_calls"));
    } else if (key == "function_call") {
      calls = as_tool_calls(value, name + ".function_call");
    } else {
      fields.emplace_back(key, value);
    }
  }
  const auto role = std::ranges::find(fields, "role", &Value::Fields::value_type::first);
  if (role == fields.end() || !role->second.is(Holds::kString)) {
    refuse_kind(role == fields.end() ? Value() : role->second, name + ".role", "a string");
  }
  role->second = Value::string(resolve(kRoles, role->second.text()));
  if (role->second.text() == "function_call") {  // ShareGPT gives a tool call this role.
    role->second = Value::string("assistant");
    calls =
        as_tool_calls(parse_embedded_json(read_content(std::exchange(content, {}), name)), name);
  }
  if (calls.is_true()) fields.emplace_back("tool_calls", calls);
  // A template may write each part of the content its own way, and tell no content from an empty
  // one.
  if (content.is(Holds::kList)) {
    Value::Items parts = content.items();
    for (Value& part : parts) {
      const Value text = Value::string(read_content(Value::list({part}), name + ".content"));
      part = Value::dict({{"type", Value::string("text")}, {"text", text}});
    }
    fields.emplace_back("content", Value::list(std::move(parts)));
  } else if (!content.is_null() || !calls.is_true()) {
    fields.emplace_back("content", Value::string(read_content(content, name + ".content")));
  }
  return {Value::dict(std::move(fields)), is_learned};
}

std::string read_content(const Value& content, const std::string& name) {
  if (content.is(Holds::kString)) return content.text();
  if (!content.is(Holds::kList)) refuse_kind(content, name, "a string");
  std::string whole;
  for (const Value& part : content.items()) {
    if (!part.is(Holds::kDict)) refuse_kind(part, "a part of " + name, "an object with a text");
    if (const Value type = part.field("type");
        !type.is_null() && !type.json().ends_with("text\"")) {
      throw Error("{} has a part of type {:.100}, and propane reads only text; remove this row",
                  name, type.json());
    }
    const Value text = part.field(part.field("text").is_null() ? "value" : "text");
    if (!text.is(Holds::kString)) refuse_kind(text, "the text of a part of " + name, "a string");
    whole += text.text();
  }
  return whole;
}

Value as_function(const Value& function) {
  return Value::dict({{"type", Value::string("function")}, {"function", function}});
}

bool is_empty_field(const Value& value) {
  return value.is_null() || (value.is(Holds::kList) && !value.is_true());
}

std::optional<bool> read_switch(const Value& value) {
  const std::string word = ascii_lower(value.is(Holds::kString) ? value.text() : value.json());
  if (word == "1" || word == "1.0" || word == "true") return true;
  if (word == "0" || word == "0.0" || word == "false") return false;
  return std::nullopt;
}

Value::Items read_list(const Value& value, const std::string& name) {
  if (value.is(Holds::kString) && value.text().empty()) return {};
  const Value list = value.is(Holds::kString) ? parse_embedded_json(value.text()) : value;
  if (!list.is(Holds::kList)) refuse_kind(value, name, "a list, or a string of one in JSON");
  return list.items();
}

void refuse_kind(const Value& value, const std::string& name, const char* wanted) {
  throw Error("{} is {}, and must be {}; mend or remove this row", name,
              value.is(Holds::kUndefined) ? "missing" : value.kind_name(), wanted);
}

}  // namespace propane::data
