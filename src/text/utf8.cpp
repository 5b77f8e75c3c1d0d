#include "text/utf8.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>

namespace propane::text {
namespace {

constexpr char32_t kReplacement = 0xFFFD;

// The size is 0 unless `bytes` starts with a whole, valid character.
Character decode(std::string_view bytes) {
  utf8proc_int32_t code = 0;
  const auto size = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(bytes.data()),
                                     std::ssize(bytes), &code);
  return {static_cast<char32_t>(code), static_cast<size_t>(std::max<utf8proc_ssize_t>(size, 0))};
}

// Returns how many of the first bytes could begin a character, which utf8proc does not tell.
// Whatever can follow them, one of the two extreme continuations can.
size_t unfinished_length(std::string_view bytes) {
  size_t length = std::min<size_t>(bytes.size(), 3);
  for (; length > 0; --length) {
    const std::string start(bytes.substr(0, length));
    if (decode(start + "\x80\x80\x80").size + decode(start + "\xBF\xBF\xBF").size > 0) break;
  }
  return length;
}

}  // namespace

size_t valid_utf8_prefix(std::string_view bytes) {
  size_t end = 0;
  while (const size_t size = decode(bytes.substr(end)).size) end += size;
  return end;
}

void append_utf8(std::string& text, char32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), size);
}

Character first_character(std::string_view text) { return decode(text); }

Character last_character(std::string_view text) {
  size_t start = text.size() - 1;
  while (is_continuation(text[start])) --start;
  return first_character(text.substr(start));
}

std::vector<size_t> character_starts(std::string_view text) {
  std::vector<size_t> starts(text.size());
  for (size_t i = 1; i < text.size(); ++i) starts[i] = is_continuation(text[i]) ? starts[i - 1] : i;
  return starts;
}

std::string Utf8Stream::push(std::string_view bytes) {
  held_ += bytes;
  std::string text;
  std::string_view rest = held_;
  while (!rest.empty()) {
    const size_t valid = valid_utf8_prefix(rest);
    text += rest.substr(0, valid);
    rest.remove_prefix(valid);
    const size_t unfinished = unfinished_length(rest);
    if (unfinished == rest.size()) break;
    append_utf8(text, kReplacement);
    rest.remove_prefix(std::max<size_t>(unfinished, 1));
  }
  held_.erase(0, held_.size() - rest.size());
  return text;
}

std::string Utf8Stream::finish() {
  std::string text;
  if (!held_.empty()) append_utf8(text, kReplacement);
  held_.clear();
  return text;
}

}  // namespace propane::text
