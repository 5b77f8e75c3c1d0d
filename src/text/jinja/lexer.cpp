#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/text_input.h"
#include "text/jinja/strings.h"
#include "text/utf8.h"

namespace propane::text::jinja {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool is_in_name(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || is_digit(c) ||
         (c & 0x80) != 0;
}

// Tells whether `inside`, which follows a tag's opening, is just `word`.
bool is_tag_of(std::string_view inside, std::string_view word) {
  inside = strip_left(inside.substr(inside.starts_with('-') || inside.starts_with('+') ? 1 : 0));
  if (!inside.starts_with(word)) return false;
  inside = strip_left(inside.substr(word.size()));
  return inside.starts_with("%}") || inside.starts_with("-%}") || inside.starts_with("+%}");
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
    if (opener == '%' && is_tag_of(rest_, "raw")) return read_raw();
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

  void read_raw() {
    take(rest_.find_first_of("-%"));
    if (!accept("%}")) accept_close("%}");  // This tag does not trim the line end after it.
    size_t end = rest_.find("{%");
    while (end != std::string_view::npos && !is_tag_of(rest_.substr(end + 2), "endraw")) {
      end = rest_.find("{%", end + 1);
    }
    if (end == std::string_view::npos) refuse("{% endraw %} is missing");
    read_text(end);
    take(rest_.find("endraw"));
    take(rest_.find_first_of("+-%"));
    accept_close("%}");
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
    } else if (is_digit(rest_[0])) {
      add(Token::Kind::kNumber, take(number_bytes()));
    } else if (is_in_name(rest_[0])) {
      add(Token::Kind::kName, take(word_end(0)));
    } else {
      const std::string_view pair = rest_.substr(0, 2);
      const bool is_pair = pair == "==" || pair == "!=" || pair == "<=" || pair == ">=" ||
                           pair == "//" || pair == "**";
      add(Token::Kind::kSymbol, take(is_pair ? 2 : character_bytes(rest_)));
    }
  }

  [[nodiscard]] size_t word_end(size_t at) const {
    while (at < rest_.size() && is_in_name(rest_[at]) && space_bytes(rest_.substr(at)) == 0) {
      at += character_bytes(rest_.substr(at));
    }
    return at;
  }

  [[nodiscard]] size_t number_bytes() const {
    const auto digits_end = [&](size_t at) {
      return std::min(rest_.find_first_not_of("0123456789_", at), rest_.size());
    };
    const auto has = [&](size_t at, std::string_view choices) {
      return at < rest_.size() && choices.find(rest_[at]) != std::string_view::npos;
    };
    size_t end = digits_end(0);
    if (rest_[0] == '0' && has(1, "xXoObB")) return word_end(0);
    // In a.0.1, the numbers are two subscripts.
    if (tokens_.back().kind == Token::Kind::kSymbol && tokens_.back().text == ".") return end;
    if (has(end, ".") && has(end + 1, "0123456789")) end = digits_end(end + 1);
    const size_t exponent = end + (has(end + 1, "+-") ? 2 : 1);
    return has(end, "eE") && has(exponent, "0123456789") ? digits_end(exponent) : end;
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
    } else if (letter >= '0' && letter <= '7') {
      char32_t code = letter - '0';
      for (int i = 0; i < 2 && rest_.substr(0, 1).find_first_of("01234567") == 0; ++i) {
        code = code * 8 + (take(1)[0] - '0');
      }
      append_utf8(text, code);
    } else if (letter == 'N' || (letter & 0x80) != 0) {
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
