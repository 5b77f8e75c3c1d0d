#include "base/json_writer.h"

#include <fmt/format.h>

namespace propane {
namespace {

std::string dump(const JsonValue& value, int indent) {
  return escape_controls(value.dump(indent, ' ', false, JsonValue::error_handler_t::replace));
}

}  // namespace

std::string escape_controls(std::string_view json) {
  std::string safe;
  safe.reserve(json.size());
  for (size_t i = 0; i < json.size(); ++i) {
    const bool is_c1 = json[i] == '\xC2' && static_cast<uint8_t>(json[i + 1]) < 0xA0;
    if (is_c1) ++i;
    if (is_c1 || json[i] == '\x7F') {
      safe += fmt::format("\\u{:04x}", static_cast<uint8_t>(json[i]));
    } else {
      safe += json[i];
    }
  }
  return safe;
}

// The spacing is that of Python's json.dumps, which nlohmann has only in its indented form.
std::string json_line(const JsonValue& value) {
  std::string line = dump(value, 0);
  for (size_t i = 1; i < line.size(); ++i) {
    if (line[i] == '\n' && line[i - 1] == ',') line[i] = ' ';
  }
  std::erase(line, '\n');
  return line;
}

std::string json_page(const JsonValue& value) { return dump(value, 2) + "\n"; }

}  // namespace propane
