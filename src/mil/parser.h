// MIL text to a program tree.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string_view>

#include "mil/program.h"

namespace propane::mil {

// These bound the time and memory that any file can take.
inline constexpr size_t kMaxTextBytes = size_t{32} << 20;
inline constexpr size_t kMaxTokens = 4'000'000;
inline constexpr size_t kMaxNameLength = 1024;
inline constexpr int kMaxNesting = 32;  // It limits brackets, and a type's axes.

// Reads versions 1.0 and 1.3, in any encoding that decode_text() reads. Throws Error, starting
// "<source_name>:<line>:".
// Every literal in the result fits its type: the right kind, range and number of elements.
Program parse(std::string_view text, std::string_view source_name = "model.mil");

// Returns `path`, or the model.mil inside it if it is a folder.
std::filesystem::path program_path(const std::filesystem::path& path);
// Parses the file at program_path(path).
Program parse_file(const std::filesystem::path& path);

}  // namespace propane::mil
