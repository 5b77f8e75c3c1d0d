#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/text_input.h"
#include "text/jinja/value.h"
#include "text/utf8.h"

namespace propane::text::jinja {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool is_in_name(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || is_digit(c);
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : rest_(source) {}

  std::vector<Token> run() {
    while (!rest_.empty()) {
      size_t tag = rest_.find('{');
      while (tag != std::string_view::npos && rest_.substr(tag + 1, 1).find_first_of("{%#") != 0) {
        tag = rest_.find('{', tag + 1);
      }
      read_text(tag);
      if (tag != std::string_view::npos) read_tag();
    }
    add(Token::Kind::kEnd, "");
    return std::move(tokens_);
  }

 private:
  std::string_view take(size_t bytes) {
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<int>(std::count(taken.begin(), taken.end(), '\n'));
    if (!taken.empty()) at_line_start_ = taken.back() == '\n';
    return taken;
  }
  bool accept(std::string_view text) {
    return rest_.starts_with(text) && !take(text.size()).empty();
  }
  void skip_space() { take(rest_.size() - strip_left(rest_).size()); }
  void add(Token::Kind kind, std::string_view text) {
    tokens_.push_back({kind, std::string(text), line_});
  }
  [[noreturn]] void refuse(std::string_view cause) const {
    throw Error("line {}: {}", line_, cause);
  }

  void read_text(size_t bytes) {
    const bool started_line = at_line_start_;
    std::string_view text = take(bytes);
    const std::string_view sign = rest_.empty() ? "" : rest_.substr(2, 1);
    if (sign == "-") {
      text = strip_right(text);
    } else if (!rest_.empty() && rest_[1] != '{' && sign != "+") {
      const size_t line = text.rfind('\n') + 1;
      if ((line > 0 || started_line) && strip_left(text.substr(line)).empty()) {
        text = text.substr(0, line);
      }
    }
    if (!text.empty()) add(Token::Kind::kText, text);
  }

  void read_tag() {
    const char opener = take(2)[1];
    if (!accept("-")) accept("+");
    if (opener == '#') {
      const size_t end = rest_.find("#}");
      if (end == std::string_view::npos) refuse("a comment is not closed");
      take(end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+') ? end - 1 : end);
      accept_close("#}");
      return;
    }
    add(opener == '{' ? Token::Kind::kPrint : Token::Kind::kStatement, "");
    // Within brackets, "}}" closes two of them.
    for (int open = 0; skip_space(), open > 0 || !accept_close(opener == '{' ? "}}" : "%}");) {
      if (rest_.empty()) refuse("a tag is not closed");
      if (std::string_view("([{").find(rest_[0]) != std::string_view::npos) ++open;
      if (std::string_view(")]}").find(rest_[0]) != std::string_view::npos) --open;
      read_token();
    }
    add(Token::Kind::kClose, "");
  }

  bool accept_close(const std::string& closer) {
    if (accept("-" + closer)) {
      skip_space();
      return true;
    }
    if (closer == "}}") return accept(closer);
    if (accept("+" + closer)) return true;
    if (!accept(closer)) return false;
    accept("\n");
    return true;
  }

  void read_token() {
    if (rest_[0] == '\'' || rest_[0] == '"') {
      read_string();
    } else if (is_in_name(rest_[0])) {
      const auto kind = is_digit(rest_[0]) ? Token::Kind::kInteger : Token::Kind::kName;
      add(kind, take(std::find_if_not(rest_.begin(), rest_.end(), is_in_name) - rest_.begin()));
    } else {
      const std::string_view pair = rest_.substr(0, 2);
      const bool is_pair = pair == "==" || pair == "!=" || pair == "<=" || pair == ">=" ||
                           pair == "//" || pair == "**";
      add(Token::Kind::kSymbol, take(is_pair ? 2 : character_bytes(rest_)));
    }
  }

  void read_string() {
    const std::string_view quote = take(1);
    std::string text;
    while (!accept(quote)) {
      if (rest_.size() < 2) refuse("a string is not closed");
      if (accept("\\")) {
        read_escape(text);
      } else {
        text += take(1);
      }
    }
    add(Token::Kind::kString, text);
  }

  void read_escape(std::string& text) {
    constexpr std::string_view kLetters = "abfnrtv\\'\"";
    constexpr std::string_view kMeanings = "\a\b\f\n\r\t\v\\'\"";
    const char letter = take(1)[0];
    if (const size_t index = kLetters.find(letter); index != std::string_view::npos) {
      text += kMeanings[index];
    } else if (letter == 'x' || letter == 'u' || letter == 'U') {
      const std::string hex(take(letter == 'x' ? 2 : letter == 'u' ? 4 : 8));
      uint32_t code = 0;
      const char* end = hex.data() + hex.size();
      if (std::from_chars(hex.data(), end, code, 16).ptr != end || code > 0x10FFFF ||
          (code >= 0xD800 && code <= 0xDFFF)) {
        refuse("an escape is not a character");
      }
      append_utf8(text, code);
    } else if (is_digit(letter) || letter == 'N' || (letter & 0x80) != 0) {
      refuse("propane does not know this escape");
    } else if (letter != '\n') {
      text += {'\\', letter};
    }
  }

  std::string_view rest_;
  int line_ = 1;
  bool at_line_start_ = true;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> cut_into_tokens(std::string source) {
  unify_line_ends(source);
  if (source.ends_with('\n')) source.pop_back();
  return Lexer(source).run();
}

}  // namespace propane::text::jinja
