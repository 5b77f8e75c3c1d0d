// Makes text from a model, a file or a file's name safe to write to a terminal.
#pragma once

#include <string>
#include <string_view>

namespace propane::text {

// Returns valid UTF-8 that a terminal can only display. Controls (C0, DEL, C1), line and paragraph
// separators, and bidirectional overrides are spelt out, as in `\x1b` and `\u202e`, which disarms
// any escape sequence. A broken sequence becomes U+FFFD. Line feeds and tabs stay, and carriage
// returns are dropped. It keeps no state, so whole characters may come in any pieces.
std::string printable(std::string_view bytes);

// Does the same on one line: `\n`, `\r` and `\t` are spelt out too.
std::string printable_line(std::string_view bytes);

}  // namespace propane::text
