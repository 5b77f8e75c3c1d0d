// Text files as people save them.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

namespace propane::text {

// In lower case, with its dot.
std::string extension_of(const std::filesystem::path& path);

// Returns valid UTF-8 with no byte-order mark, from UTF-8 or from UTF-16 or UTF-32 that has a mark.
// Throws Error, with the line, for anything else.
std::string read_text(const std::filesystem::path& path);

// The same text in bounded memory, as pieces of whole characters that never part a CR from its LF.
using TextSink = std::function<void(std::string_view)>;
void stream_text(const std::filesystem::path& path, const TextSink& sink);

// Turns CR LF and a lone CR into LF.
void unify_line_ends(std::string& text);

}  // namespace propane::text
