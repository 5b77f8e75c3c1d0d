// Byte-level vocabularies spell each byte as a visible character.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

namespace propane::text {

const std::array<std::string, 256>& byte_spellings();
std::string spell_bytes(std::string_view bytes);
// Returns nothing if a character of `token` spells no byte.
std::optional<std::string> unspell_bytes(std::string_view token);

}  // namespace propane::text
