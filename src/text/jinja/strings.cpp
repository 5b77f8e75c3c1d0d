#include "text/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "text/jinja/budget.h"
#include "text/utf8.h"

namespace propane::text::jinja {
namespace {

bool is_stripped(std::string_view character, const std::string* characters) {
  Budget::spend(1 + (characters != nullptr ? characters->size() / Budget::kBytesPerStep : 0));
  return characters != nullptr ? characters->find(character) != std::string::npos
                               : space_bytes(character) > 0;
}

bool starts_cased(std::string_view text) {
  const std::string_view category = text.empty() ? "" : category_of(text);
  return category == "Lu" || category == "Ll" || category == "Lt";
}

// utf8proc maps one character to one. Those that become several, such as ß, also fold to several.
void append_raised(std::string& text, int32_t code, bool only_first) {
  std::array<utf8proc_int32_t, 4> folded{};
  int unused = 0;
  const auto count =
      utf8proc_decompose_char(code, folded.data(), folded.size(), UTF8PROC_CASEFOLD, &unused);
  if (count < 2 || utf8proc_category(code) == UTF8PROC_CATEGORY_LU) {
    append_utf8(text, only_first ? utf8proc_totitle(code) : utf8proc_toupper(code));
    return;
  }
  for (int i = 0; i < count; ++i) {
    append_utf8(text, i > 0 && only_first ? folded[i] : utf8proc_toupper(folded[i]));
  }
}

}  // namespace

size_t character_bytes(std::string_view text) {
  size_t bytes = 1;
  while (bytes < text.size() && is_continuation(text[bytes])) ++bytes;
  return bytes;
}

size_t space_bytes(std::string_view text) {
  if (text.empty()) return 0;
  const auto first = static_cast<unsigned char>(text[0]);
  if (first < 0x80) return (first >= '\t' && first <= '\r') || (first >= 0x1C && first <= ' ');
  constexpr std::string_view kWideSpaces =
      "\xC2\x85\u00A0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200A\u2028"
      "\u2029\u202F\u205F\u3000";
  const size_t bytes = character_bytes(text);
  return kWideSpaces.find(text.substr(0, bytes)) != std::string_view::npos ? bytes : 0;
}

int64_t count_characters(std::string_view text) {
  Budget::spend(text.size() / 64);
  return std::ssize(text) - std::ranges::count_if(text, is_continuation);
}

std::string_view substring(std::string_view text, int64_t start, int64_t stop) {
  const int64_t size = count_characters(text);
  const auto offset = [&](int64_t index) {
    if (index >= size) return text.size();
    size_t at = 0;
    for (index += index < 0 ? size : 0; index > 0; --index) at += character_bytes(text.substr(at));
    return at;
  };
  const size_t begin = offset(start);
  return text.substr(begin, std::max(begin, offset(stop)) - begin);
}

std::string_view strip_left(std::string_view text, const std::string* characters) {
  while (!text.empty() && is_stripped(text.substr(0, character_bytes(text)), characters)) {
    text.remove_prefix(character_bytes(text));
  }
  return text;
}

std::string_view strip_right(std::string_view text, const std::string* characters) {
  while (!text.empty()) {
    size_t last = text.size() - 1;
    while (last > 0 && is_continuation(text[last])) --last;
    if (!is_stripped(text.substr(last), characters)) break;
    text = text.substr(0, last);
  }
  return text;
}

std::string change_case(std::string_view text, Case wanted) {
  Budget::spend(text.size() / 2);
  std::string changed;
  for (bool in_word = false; !text.empty();) {
    const auto code = static_cast<int32_t>(first_character(text).code);
    const bool is_cased = starts_cased(text);
    text.remove_prefix(character_bytes(text));
    if (wanted == Case::kUpper || (wanted == Case::kTitle && !in_word) ||
        (wanted == Case::kCapitalize && changed.empty())) {
      append_raised(changed, code, wanted != Case::kUpper);
    } else if (code == U'İ') {
      changed += "i\u0307";
    } else {
      const bool is_final_sigma = code == U'Σ' && in_word && !starts_cased(text);
      append_utf8(changed, is_final_sigma ? U'ς' : static_cast<char32_t>(utf8proc_tolower(code)));
    }
    in_word = is_cased;
  }
  return changed;
}

std::string_view category_of(std::string_view text) {
  return utf8proc_category_string(static_cast<int32_t>(first_character(text).code));
}

std::string repeat(std::string_view text, int64_t times) {
  if (times <= 0 || text.empty()) return "";
  check_size(text.size(), times);
  std::string all(text);
  const size_t size = text.size() * times;
  all.reserve(size);
  while (all.size() < size) all.append(all, 0, size - all.size());
  return all;
}

std::string pad(std::string_view text, int64_t width, char align, std::string_view fill) {
  const int64_t room = std::max<int64_t>(width, 0) - count_characters(text);
  const int64_t left = align == '>' ? room : align == '^' ? room / 2 : 0;
  return repeat(fill, left).append(text).append(repeat(fill, room - left));
}

std::string escape_html(std::string_view text) {
  Budget::spend(text.size() / 8);
  constexpr std::array kEntities = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  std::string escaped;
  for (const char c : text) {
    const size_t index = std::string_view("&<>'\"").find(c);
    escaped += index < kEntities.size() ? kEntities[index] : std::string_view(&c, 1);
  }
  return escaped;
}

}  // namespace propane::text::jinja
