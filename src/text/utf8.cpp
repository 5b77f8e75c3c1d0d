#include "text/utf8.h"

#include <cstdint>

namespace propane::text {
namespace {

constexpr char32_t kReplacement = 0xFFFD;

struct Sequence {
  enum State { kWhole, kBroken, kUnfinished } state;
  size_t length;
};

// The Unicode Standard's table 3-7, which rules out overlong forms and surrogates.
Sequence first_sequence(std::string_view bytes) {
  const auto lead = static_cast<uint8_t>(bytes[0]);
  if (lead < 0x80) return {Sequence::kWhole, 1};
  if (lead < 0xC2 || lead > 0xF4) return {Sequence::kBroken, 1};
  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  for (size_t i = 1; i < length; ++i) {
    if (i == bytes.size()) return {Sequence::kUnfinished, i};
    const auto next = static_cast<uint8_t>(bytes[i]);
    if (next < low || next > high) return {Sequence::kBroken, i};
    low = 0x80;
    high = 0xBF;
  }
  return {Sequence::kWhole, length};
}

}  // namespace

size_t valid_utf8_prefix(std::string_view bytes) {
  size_t end = 0;
  while (end < bytes.size()) {
    const Sequence sequence = first_sequence(bytes.substr(end));
    if (sequence.state != Sequence::kWhole) break;
    end += sequence.length;
  }
  return end;
}

void append_utf8(std::string& text, char32_t code) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  int rest = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>((0xFF80U >> rest) | (code >> (6 * rest)));
  while (rest-- > 0) text += static_cast<char>(0x80 | ((code >> (6 * rest)) & 0x3F));
}

Character first_character(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return {lead, 1};
  const size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  char32_t code = lead & (0x7FU >> size);
  for (size_t i = 1; i < size; ++i) code = code << 6 | (text[i] & 0x3F);
  return {code, size};
}

Character last_character(std::string_view text) {
  size_t start = text.size() - 1;
  while (is_continuation(text[start])) --start;
  return first_character(text.substr(start));
}

std::vector<size_t> character_starts(std::string_view text) {
  std::vector<size_t> starts(text.size());
  for (size_t i = 1; i < text.size(); ++i) starts[i] = is_continuation(text[i]) ? starts[i - 1] : i;
  return starts;
}

std::string Utf8Stream::push(std::string_view bytes) {
  held_ += bytes;
  std::string text;
  std::string_view rest = held_;
  while (!rest.empty()) {
    const Sequence sequence = first_sequence(rest);
    if (sequence.state == Sequence::kUnfinished) break;
    if (sequence.state == Sequence::kWhole) text += rest.substr(0, sequence.length);
    if (sequence.state == Sequence::kBroken) append_utf8(text, kReplacement);
    rest.remove_prefix(sequence.length);
  }
  held_.erase(0, held_.size() - rest.size());
  return text;
}

std::string Utf8Stream::finish() {
  std::string text;
  if (!held_.empty()) append_utf8(text, kReplacement);
  held_.clear();
  return text;
}

}  // namespace propane::text
