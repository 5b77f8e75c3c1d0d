#include "text/bpe/byte_level.h"

#include <cstdint>

#include "text/utf8.h"

namespace propane::text {

// A byte that is visible in Latin-1 spells itself. Others take the next character from U+0100 on.
const std::array<std::string, 256>& byte_spellings() {
  static const auto kSpellings = [] {
    std::array<std::string, 256> spellings;
    char32_t spare = 0x100;
    for (char32_t byte = 0; byte < spellings.size(); ++byte) {
      const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      append_utf8(spellings[byte], visible ? byte : spare++);
    }
    return spellings;
  }();
  return kSpellings;
}

std::string spell_bytes(std::string_view bytes) {
  const auto& spellings = byte_spellings();
  std::string token;
  for (const char byte : bytes) token += spellings[static_cast<uint8_t>(byte)];
  return token;
}

std::optional<std::string> unspell_bytes(std::string_view token) {
  static const auto kBytes = [] {
    std::array<int, 0x200> bytes{};
    bytes.fill(-1);
    int byte = 0;
    for (const std::string& spelling : byte_spellings()) {
      bytes[first_character(spelling).code] = byte++;
    }
    return bytes;
  }();
  std::string bytes;
  while (!token.empty()) {
    const auto [code, size] = first_character(token);
    if (code >= kBytes.size() || kBytes[code] < 0) return std::nullopt;
    bytes += static_cast<char>(kBytes[code]);
    token.remove_prefix(size);
  }
  return bytes;
}

}  // namespace propane::text
