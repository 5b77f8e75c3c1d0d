#include "text/bpe/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdint>

#include "base/error.h"

namespace propane::text {
namespace {

Error pattern_error(const std::string& source, std::string_view cause) {
  return Error(
      "{}: a Split pattern of pre_tokenizer {}; tokenize the data with transformers, and give it "
      "as a token file (.bin)",
      source, cause);
}

std::string pcre2_message(int code) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

// PCRE2's \s also takes U+180E, which Unicode stopped counting as white space in version 6.3.
constexpr std::string_view kWhiteSpace = R"(\t-\r\x{85}\p{Z})";

bool is_one_of(char c, std::string_view set) { return set.find(c) != std::string_view::npos; }

// Rewrites a pattern from Oniguruma's syntax in PCRE2's. The two differ in many corners, so only
// constructs that are known to agree pass.
class Translator {
 public:
  Translator(std::string_view pattern, const std::string& source)
      : rest_(pattern), source_(source) {}

  std::string run() {
    std::string result;
    while (!rest_.empty()) {
      if (rest_[0] == '\\') {
        result += escape();
      } else if (in_class_) {
        if (rest_[0] == '[' || rest_.starts_with("&&")) refuse("a class within a class");
        in_class_ = rest_[0] != ']';
        result += take(1);
      } else if (rest_[0] == '{') {
        result += interval();
      } else if (rest_.starts_with("(?") || rest_.starts_with("(*")) {
        result += group();
      } else {
        if (rest_.starts_with("[]") || rest_.starts_with("[^]")) refuse("] first in a class");
        in_class_ = rest_[0] == '[';
        result += take(1);
      }
    }
    return result;
  }

 private:
  [[noreturn]] void refuse(std::string_view construct) const {
    throw pattern_error(source_,
                        fmt::format("uses {}, which propane does not implement", construct));
  }

  std::string take(size_t size) {
    std::string taken(rest_.substr(0, size));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string escape() {
    std::string two = take(2);
    const char kind = two.back();
    if (kind == 's') return in_class_ ? std::string(kWhiteSpace) : fmt::format("[{}]", kWhiteSpace);
    if (kind == 'S') return in_class_ ? R"(\P{White_Space})" : fmt::format("[^{}]", kWhiteSpace);
    if (kind == 'x' && !rest_.empty() && rest_[0] >= '0' && rest_[0] <= '7') return two;
    if (is_one_of(kind, "pPx") && rest_.starts_with('{')) {
      const std::string braces = take(std::min(rest_.find('}'), rest_.size()) + 1);
      return two + (kind == 'x' ? braces : property(braces));
    }
    if (std::isalnum(static_cast<uint8_t>(kind)) != 0 && !is_one_of(kind, "dDfnrtAzZ")) refuse(two);
    return two;
  }

  // A name that is no general category is taken for a script, and PCRE2 refuses it if it is none.
  // Without "sc:", a script would take in the punctuation that it shares with others.
  static std::string property(std::string braces) {
    const size_t name = braces.starts_with("{^") ? 2 : 1;
    const bool is_category = braces.size() <= name + 3 && !braces.ends_with("Yi}");
    return is_category ? braces : braces.insert(name, "sc:");
  }

  std::string interval() {
    const size_t end = rest_.find_first_not_of("0123456789,", 1);
    const std::string_view bounds = rest_.substr(1, end - 1);
    const auto commas = std::ranges::count(bounds, ',');
    if (end == std::string_view::npos || rest_[end] != '}' || commas > 1 ||
        commas == std::ssize(bounds)) {
      return "\\" + take(1);
    }
    rest_.remove_prefix(end + 1);
    // Oniguruma reads these as a second repeat, and not as possessive or lazy.
    if (rest_.starts_with('+') || (commas == 0 && rest_.starts_with('?'))) refuse("}" + take(1));
    return fmt::format("{{{}{}}}", bounds[0] == ',' ? "0" : "", bounds);
  }

  std::string group() {
    for (const std::string_view same : {"(?:", "(?=", "(?!", "(?<=", "(?<!", "(?>"}) {
      if (rest_.starts_with(same)) return take(same.size());
    }
    std::string start = take(4);
    if (start == "(?m:") return "(?s:";
    if (start != "(?i:") refuse(start);
    // Oniguruma also folds "ss" to one character and "fi" to a ligature, and folds properties.
    std::string words(rest_.substr(0, rest_.find(')')));
    for (char& c : words) c = static_cast<char>(std::tolower(static_cast<uint8_t>(c)));
    bool is_plain = words.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789'|[]-?+* ") ==
                    std::string::npos;
    for (const char* folded : {"ss", "st", "ff", "fi", "fl"})
      is_plain &= words.find(folded) == std::string::npos;
    if (!is_plain) refuse(fmt::format("(?i:{})", rest_.substr(0, words.size())));
    return start;
  }

  std::string_view rest_;
  const std::string& source_;
  bool in_class_ = false;
};

struct MatchState {
  std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> data{
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)> context{
      pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

}  // namespace

Pattern::Pattern(std::string_view pattern, std::string source) : source_(std::move(source)) {
  const std::string translated = Translator(pattern, source_).run();
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(
      reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
      PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error, &offset, nullptr);
  if (code == nullptr) {
    throw pattern_error(source_, fmt::format("cannot be read ({})", pcre2_message(error)));
  }
  code_ = std::shared_ptr<pcre2_code>(code, pcre2_code_free);
  is_compiled_ = pcre2_jit_compile(code, PCRE2_JIT_COMPLETE) == 0;
}

std::optional<Pattern::Match> Pattern::find(std::string_view text, size_t from) const {
  thread_local const MatchState state;
  // A sound pattern may step back over a whole run of blanks, so a fixed limit would not do.
  const auto limit = std::min<uint64_t>(100'000 + 16 * (text.size() - from), UINT32_MAX);
  pcre2_set_match_limit(state.context.get(), static_cast<uint32_t>(limit));
  const int found = (is_compiled_ ? pcre2_jit_match : pcre2_match)(
      static_cast<const pcre2_code*>(code_.get()), reinterpret_cast<PCRE2_SPTR>(text.data()),
      text.size(), from, PCRE2_NO_UTF_CHECK, state.data.get(), state.context.get());
  if (found == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (found < 0) {
    throw pattern_error(source_, fmt::format("fails on this text ({})", pcre2_message(found)));
  }
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(state.data.get());
  return Match{bounds[0], bounds[1]};
}

}  // namespace propane::text
