// Python's rules for strings, on UTF-8.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace propane::text::jinja {

// Counts the bytes of the character that starts `text`.
size_t character_bytes(std::string_view text);
// Returns the size of the white space character, as Python defines it, that starts `text`, or 0.
size_t space_bytes(std::string_view text);
int64_t count_characters(std::string_view text);
// Acts as Python's text[start:stop], for bounds that may be negative or out of range.
std::string_view substring(std::string_view text, int64_t start, int64_t stop = INT64_MAX);

// These are Python's lstrip and rstrip. They strip `characters`, or white space if that is null.
std::string_view strip_left(std::string_view text, const std::string* characters = nullptr);
std::string_view strip_right(std::string_view text, const std::string* characters = nullptr);
inline std::string_view strip(std::string_view text) { return strip_right(strip_left(text)); }

enum class Case { kLower, kUpper, kCapitalize, kTitle };
std::string change_case(std::string_view text, Case wanted);
// Returns the two-letter Unicode category of the character that starts `text`, such as "Lu".
std::string_view category_of(std::string_view text);

std::string repeat(std::string_view text, int64_t times);
// Fills up to `width` characters. `align` is one of < > ^, as in a format.
std::string pad(std::string_view text, int64_t width, char align, std::string_view fill = " ");
std::string escape_html(std::string_view text);

}  // namespace propane::text::jinja
