// MIL text to tokens, for the parser alone.
#pragma once

#include <string>
#include <string_view>

#include "mil/program.h"

namespace propane::mil {

struct Token {
  enum class Kind { kWord, kNumber, kString, kSymbol, kEnd };

  Kind kind = Kind::kEnd;
  std::string_view text;  // A string's text includes its quotes.
  Location location;

  // Quotes the token for a message, and cuts it short if it is long.
  [[nodiscard]] std::string describe() const;
};

class Lexer {
 public:
  Lexer(std::string_view text, std::string_view source_name);

  Token next();
  // The token must be a kNumber.
  [[nodiscard]] double value_of(const Token& token) const;
  [[noreturn]] void fail(Location location, std::string_view cause) const;

 private:
  [[nodiscard]] Location here() const;
  void skip_space();
  [[nodiscard]] size_t number_length() const;
  [[nodiscard]] size_t string_length() const;
  [[noreturn]] void fail_on_character() const;

  std::string_view source_name_;
  std::string_view rest_;
  const char* line_start_;
  int line_ = 1;
  size_t tokens_ = 0;
};

}  // namespace propane::mil
