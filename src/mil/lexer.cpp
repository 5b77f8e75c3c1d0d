#include "mil/lexer.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/read_double.h"
#include "mil/parser.h"
#include "mil/values.h"

namespace propane::mil {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
bool is_word(char c) { return is_letter(c) || is_digit(c); }
bool is_control(char c) { return static_cast<unsigned char>(c) < ' ' && c != '\t'; }

}  // namespace

std::string Token::describe() const {
  return kind == Kind::kEnd ? "the end of the file" : quote(text);
}

Lexer::Lexer(std::string_view text, std::string_view source_name)
    : source_name_(source_name), rest_(text), line_start_(rest_.data()) {}

Token Lexer::next() {
  skip_space();
  Token token{.location = here()};
  if (rest_.empty()) return token;
  if (++tokens_ > kMaxTokens) {
    fail(here(), fmt::format("the text has more than {} tokens; move large constants to a weight "
                             "file, or split the program",
                             kMaxTokens));
  }

  const char first = rest_.front();
  size_t length = 1;
  if (is_letter(first)) {
    token.kind = Token::Kind::kWord;
    length = std::ranges::find_if_not(rest_, is_word) - rest_.begin();
    if (length > kMaxNameLength)
      fail(here(),
           fmt::format("this name is longer than {} characters; shorten it", kMaxNameLength));
  } else if (rest_.starts_with("->")) {
    token.kind = Token::Kind::kSymbol;
    length = 2;
  } else if (is_digit(first) || first == '-') {
    token.kind = Token::Kind::kNumber;
    length = number_length();
  } else if (first == '"') {
    token.kind = Token::Kind::kString;
    length = string_length();
  } else if (std::string_view("()[]{}<>,=;?").find(first) != std::string_view::npos) {
    token.kind = Token::Kind::kSymbol;
  } else {
    fail_on_character();
  }
  token.text = rest_.substr(0, length);
  rest_.remove_prefix(length);
  return token;
}

double Lexer::value_of(const Token& token) const {
  const std::string text(token.text);
  char* end = nullptr;
  const double value = read_double(text.c_str(), &end);
  if (*end != '\0' || !(std::isfinite(value) || text == "inf" || text == "-inf")) {
    fail(token.location,
         fmt::format("cannot read {} as a number; write it like 3, -0.5, 1e-5 or 0x1.8p-1",
                     token.describe()));
  }
  return value;
}

void Lexer::fail(Location location, std::string_view cause) const {
  throw Error("{}:{}:{}: {}", source_name_, location.line, location.column, cause);
}

Location Lexer::here() const { return {line_, static_cast<int>(rest_.data() - line_start_) + 1}; }

void Lexer::skip_space() {
  while (!rest_.empty()) {
    const char c = rest_.front();
    if (c != ' ' && c != '\t' && c != '\n' && c != '\r') return;
    rest_.remove_prefix(1);
    if (c == '\n' || (c == '\r' && !rest_.starts_with('\n'))) {
      ++line_;
      line_start_ = rest_.data();
    }
  }
}

// Takes all that could belong to a number, so that "1.5f" is one bad number and not two tokens.
size_t Lexer::number_length() const {
  size_t length = 1;
  for (; length < rest_.size(); ++length) {
    const char c = rest_[length];
    const bool exponent_sign =
        (c == '+' || c == '-') &&
        std::string_view("eEpP").find(rest_[length - 1]) != std::string_view::npos;
    if (!is_word(c) && c != '.' && !exponent_sign) break;
  }
  return length;
}

size_t Lexer::string_length() const {
  size_t end = 1;
  while (end < rest_.size() && rest_[end] != '"' && !is_control(rest_[end])) ++end;
  if (end == rest_.size() || rest_[end] != '"')
    fail(here(), "this string is not closed on its line; add the closing `\"`");
  return end + 1;
}

void Lexer::fail_on_character() const {
  const char c = rest_.front();
  if (c == '#' || rest_.starts_with("//") || rest_.starts_with("/*"))
    fail(here(), "comments are not part of the MIL that Apple's compiler writes; remove this one");
  if (c > ' ' && c <= '~') fail(here(), fmt::format("`{}` has no meaning in MIL; remove it", c));
  fail(here(), fmt::format("unexpected byte 0x{:02X}; outside strings MIL is plain ASCII text, as "
                           "in the model.mil of a compiled model",
                           static_cast<unsigned char>(c)));
}

}  // namespace propane::mil
