// Checking, writing and repairing UTF-8.
#pragma once

#include <string>
#include <string_view>

namespace propane::text {

// The length of the longest start of `bytes` that is valid.
size_t valid_utf8_prefix(std::string_view bytes);

void append_utf8(std::string& text, char32_t code);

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
