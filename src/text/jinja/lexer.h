// Cuts a template into tokens, with Jinja's trim_blocks and lstrip_blocks on, as transformers has.
#pragma once

#include <string>
#include <vector>

namespace propane::text::jinja {

struct Token {
  enum class Kind { kText, kPrint, kStatement, kClose, kName, kNumber, kString, kSymbol, kEnd };

  Kind kind;
  std::string text;  // A string's escapes are resolved.
  int line;
};

// Ends with a token of kind kEnd. Throws Error, starting with "line N: ".
std::vector<Token> cut_into_tokens(std::string source);

}  // namespace propane::text::jinja
