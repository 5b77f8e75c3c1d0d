// Values as text, in the ways that Python writes them. Each function throws Error where it raises.
#pragma once

#include <optional>

#include "text/jinja/value.h"

namespace propane::text::jinja {

// The options of json.dumps.
struct JsonStyle {
  std::optional<std::string> indent;
  std::string after_item = ", ";
  std::string after_key = ": ";
  bool ascii_only = false;
  bool sorts_keys = false;
};

std::string write_json(const Value& value, const JsonStyle& style);
// repr(value)
std::string write_python(const Value& value);

}  // namespace propane::text::jinja
