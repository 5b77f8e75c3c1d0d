#include "text/bpe/added_tokens.h"

#include <utf8proc.h>

#include "text/utf8.h"

namespace propane::text {
namespace {

constexpr char32_t kAnyCharacter = 0x110000;

bool is_white_space(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(code));
  return (code >= '\t' && code <= '\r') || code == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

// This is Unicode's \w: letters, marks, digits, connectors and the two joiners.
bool is_word_character(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(code));
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || code == 0x200C || code == 0x200D;
}

bool touches_word(std::string_view text, size_t begin, size_t end) {
  return (begin > 0 && is_word_character(last_character(text.substr(0, begin)).code)) ||
         (end < text.size() && is_word_character(first_character(text.substr(end)).code));
}

size_t skip_space_back(std::string_view text, size_t at, size_t limit) {
  while (at > limit) {
    const auto [code, size] = last_character(text.substr(0, at));
    if (!is_white_space(code)) break;
    at -= size;
  }
  return at;
}

size_t skip_space(std::string_view text, size_t at) {
  while (at < text.size()) {
    const auto [code, size] = first_character(text.substr(at));
    if (!is_white_space(code)) break;
    at += size;
  }
  return at;
}

}  // namespace

void AddedTokenFinder::add(const AddedToken& token, std::string_view text) {
  if (text.empty()) return;
  first_bytes_.set(static_cast<uint8_t>(text[0]));
  int32_t node = 0;
  for (const char c : text) {
    const auto byte = static_cast<uint8_t>(c);
    if (!children_.contains(node, byte)) {
      children_.set(node, byte, static_cast<int32_t>(token_at_.size()));
      token_at_.push_back(-1);
    }
    node = children_.get(node, byte);
  }
  if (token_at_[node] < 0) token_at_[node] = static_cast<int32_t>(tokens_.size());
  tokens_.push_back(token);

  // A token minds the pairs inside it, and whatever follows it. One that must be a word also minds
  // whatever comes before.
  char32_t previous = kAnyCharacter;
  while (!text.empty()) {
    const auto [code, size] = first_character(text);
    if (previous != kAnyCharacter || token.single_word) neighbours_.set(previous, code, 0);
    previous = code;
    text.remove_prefix(size);
  }
  neighbours_.set(previous, kAnyCharacter, 0);
}

std::optional<AddedTokenFinder::Match> AddedTokenFinder::find(std::string_view text,
                                                              size_t from) const {
  if (tokens_.empty()) return std::nullopt;
  for (size_t begin = from; begin < text.size(); ++begin) {
    if (!first_bytes_[static_cast<uint8_t>(text[begin])]) continue;
    const AddedToken* token = nullptr;
    size_t end = begin;
    int32_t node = 0;
    for (size_t i = begin; i < text.size(); ++i) {
      node = children_.get(node, static_cast<uint8_t>(text[i]));
      if (node == PairMap::kAbsent) break;
      if (token_at_[node] < 0) continue;
      token = &tokens_[token_at_[node]];
      end = i + 1;
    }
    if (token == nullptr) continue;
    if (token->single_word && touches_word(text, begin, end)) {
      begin = end - 1;
      continue;
    }
    return Match{token->lstrip ? skip_space_back(text, begin, from) : begin,
                 token->rstrip ? skip_space(text, end) : end, token->id};
  }
  return std::nullopt;
}

bool AddedTokenFinder::depends_on(char32_t left, char32_t right) const {
  return neighbours_.contains(left, right) || neighbours_.contains(left, kAnyCharacter) ||
         neighbours_.contains(kAnyCharacter, right);
}

}  // namespace propane::text
