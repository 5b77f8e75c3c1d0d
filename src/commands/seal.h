// Marks a text file as propane's, with a checksum in its last line, so that one which its user
// wrote or edited is never replaced.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace propane::commands {

struct Seal {
  std::string_view opening, closing;  // These enclose a comment in the file's language.

  [[nodiscard]] std::string add_to(std::string_view text) const;
  // Tells whether `path` is absent, or is as add_to() made it.
  [[nodiscard]] bool may_replace(const std::filesystem::path& path) const;
};

}  // namespace propane::commands
