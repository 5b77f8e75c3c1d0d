#include "text/bpe/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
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

std::string to_pcre2(std::string_view pattern, const std::string& source) {
  const auto refuse = [&](std::string_view construct) {
    return pattern_error(source,
                         fmt::format("uses {}, which propane does not implement", construct));
  };
  std::string result;
  bool in_class = false;
  for (size_t i = 0; i < pattern.size(); ++i) {
    const std::string_view two = pattern.substr(i, 2);
    if (two[0] == '\\' && two.size() == 2) {
      // The two libraries read these differently.
      if (std::string_view("bBwWhHvVGKQE").find(two[1]) != std::string_view::npos)
        throw refuse(two);
      if (two[1] == 's') {
        result += in_class ? std::string(kWhiteSpace) : fmt::format("[{}]", kWhiteSpace);
      } else if (two[1] == 'S') {
        result += in_class ? R"(\P{White_Space})" : fmt::format("[^{}]", kWhiteSpace);
      } else {
        result += two;
      }
      ++i;
      continue;
    }
    if (in_class && (two[0] == '[' || two == "&&")) throw refuse("a class within a class");
    const bool repeats_interval =
        two == "}+" && pattern.find_last_not_of("0123456789,", i - 1) == pattern.rfind('{', i);
    if (!in_class && (two == "(*" || repeats_interval)) throw refuse(two);
    if (two[0] == '[' || two[0] == ']') in_class = two[0] == '[';
    result += two[0];
  }
  return result;
}

struct MatchState {
  std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> data{
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)> context{
      pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

}  // namespace

Pattern::Pattern(std::string_view pattern, std::string source) : source_(std::move(source)) {
  const std::string translated = to_pcre2(pattern, source_);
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
