// Checking, writing and repairing UTF-8.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace propane::text {

// Returns the length of the longest valid prefix of `bytes`.
size_t valid_utf8_prefix(std::string_view bytes);

void append_utf8(std::string& text, char32_t code);

constexpr bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

// These take valid text, and the first two need at least one character of it.
struct Character {
  char32_t code;
  size_t size;
};
Character first_character(std::string_view text);
Character last_character(std::string_view text);
// Returns, for each byte, where its character starts.
std::vector<size_t> character_starts(std::string_view text);

// Turns bytes that arrive in pieces into valid text. Each broken sequence becomes one U+FFFD, as in
// Python and the tokenizers library.
class Utf8Stream {
 public:
  // Holds back a character that the next piece may complete.
  std::string push(std::string_view bytes);
  std::string finish();

 private:
  std::string held_;
};

}  // namespace propane::text
