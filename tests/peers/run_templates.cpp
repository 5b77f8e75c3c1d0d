// Reads {"templates": [SOURCE...], "rows": [{"messages", VARIABLE...}...]}, and writes a line for
// each template, with what it makes of each row. The program itself stops at the first refusal.
#include <iostream>

#include "base/error.h"
#include "base/json_writer.h"
#include "text/chat_template.h"

namespace {

using namespace propane;
using text::jinja::Value;

Value value_of(const JsonValue& json) {
  if (json.is_null()) return Value::none();
  if (json.is_boolean()) return Value::boolean(json.get<bool>());
  if (json.is_number_integer()) return Value::integer(json.get<int64_t>());
  if (json.is_number()) return Value::real(json.get<double>());
  if (json.is_string()) return Value::string(json.get<std::string>());
  if (json.is_array()) {
    Value::Items items;
    for (const JsonValue& item : json) items.push_back(value_of(item));
    return Value::list(std::move(items));
  }
  Value::Fields fields;
  for (const auto& field : json.items()) fields.emplace_back(field.key(), value_of(field.value()));
  return Value::dict(std::move(fields));
}

// What action() gives, or {"error": MESSAGE}.
JsonValue outcome(const std::function<JsonValue()>& action) {
  try {
    return action();
  } catch (const Error& error) {
    return {{"error", error.what()}};
  }
}

JsonValue try_row(const text::ChatTemplate& writer, const Value& row) {
  const text::Chat chat{row.field("messages").items(), row.fields()};
  const text::jinja::Rendering whole = writer.render(chat);
  const auto check = [&] {
    writer.check_nothing_dropped(chat);
    return JsonValue();
  };
  const auto replies = [&] {
    JsonValue all = JsonValue::array();
    for (const auto& [message, span] : writer.find_replies(chat, whole)) {
      all.push_back({message, span.begin, span.end});
    }
    return all;
  };
  return {{"text", whole.text},
          {"prompt", outcome([&] { return writer.prompt(chat); })},
          {"dropped", outcome(check)},
          {"replies", outcome(replies)}};
}

}  // namespace

int main() try {
  const JsonValue job = JsonValue::parse(std::cin);
  const Value::Items rows = value_of(job["rows"]).items();
  for (const JsonValue& source : job["templates"]) {
    const JsonValue results = outcome([&] {
      const text::ChatTemplate writer(
          {source.get<std::string>(), "", "t", {{"bos_token", "<s>"}, {"eos_token", "</s>"}}});
      JsonValue all = JsonValue::array();
      for (const Value& row : rows) all.push_back(outcome([&] { return try_row(writer, row); }));
      return all;
    });
    std::cout << json_line(results) << '\n';
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
