#include "text/printable.h"

#include <cstdint>

#include "base/error.h"
#include "text/utf8.h"

namespace propane::text {
namespace {

bool is_control(char32_t code) { return code < 0x20 || (code >= 0x7F && code < 0xA0); }

// The ranges are separators, embeddings and overrides; then isolates and old shaping controls.
bool rearranges_text(char32_t code) {
  return (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x206F);
}

std::string disarm(std::string_view bytes, bool keep_layout) {
  Utf8Stream stream;
  std::string valid = stream.push(bytes);
  valid += stream.finish();

  std::string text;
  for (std::string_view rest = valid; !rest.empty();) {
    const auto [code, size] = first_character(rest);
    if (code == '\n') {
      text += keep_layout ? "\n" : "\\n";
    } else if (code == '\t') {
      text += keep_layout ? "\t" : "\\t";
    } else if (code == '\r') {
      text += keep_layout ? "" : "\\r";
    } else if (is_control(code)) {
      text += fmt::format("\\x{:02x}", uint32_t{code});
    } else if (rearranges_text(code)) {
      text += fmt::format("\\u{:04x}", uint32_t{code});
    } else {
      text += rest.substr(0, size);
    }
    rest.remove_prefix(size);
  }
  return text;
}

}  // namespace

std::string printable(std::string_view bytes) { return disarm(bytes, true); }

std::string printable_line(std::string_view bytes) { return disarm(bytes, false); }

}  // namespace propane::text
