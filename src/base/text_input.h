// The one reader of text files. A byte-order mark names UTF-16 or UTF-32, and all else is UTF-8.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

namespace propane {

// These give valid UTF-8 with no byte-order mark, or throw an Error that names the line.
std::string read_text(const std::filesystem::path& path);
std::string decode_text(std::string_view bytes, const std::string& source);

// Gives the same text in bounded memory, as pieces that part neither a character nor a CR LF.
using TextSink = std::function<void(std::string_view)>;
void stream_text(const std::filesystem::path& path, const TextSink& sink);
// Returns the first such piece, which is at most a megabyte of the file.
std::string read_text_start(const std::filesystem::path& path);

// Turns CR LF and a lone CR into LF.
void unify_line_ends(std::string& text);

std::string ascii_lower(std::string text);
// Returns the extension in lower case, with its dot.
std::string extension_of(const std::filesystem::path& path);

}  // namespace propane
