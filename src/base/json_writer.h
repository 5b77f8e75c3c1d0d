// JSON out. An object keeps its fields in the order in which they were given.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

template <class T>
struct nlohmann::adl_serializer<std::optional<T>> {
  static void to_json(auto& json, const std::optional<T>& value) {
    if (value) json = *value;
  }
};

namespace propane {

// Braces around one value make a list of it, so copy with `=` or parentheses.
using JsonValue = nlohmann::ordered_json;

// Numbers that are not finite become null, invalid UTF-8 becomes U+FFFD, and no character is left
// that a terminal would obey.
std::string json_line(const JsonValue& value);  // It has no line end.
std::string json_page(const JsonValue& value);  // It is indented, and has a line end.

// Escapes DEL and the C1 controls in valid JSON. JSON allows them, but a terminal would obey them.
std::string escape_controls(std::string_view json);

}  // namespace propane
