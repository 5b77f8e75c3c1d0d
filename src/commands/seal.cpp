#include "commands/seal.h"

#include "base/checksum.h"
#include "base/error.h"
#include "base/mapped_file.h"

namespace propane::commands {

std::string Seal::add_to(std::string_view text) const {
  return fmt::format("{}{}propane replaces this file unless it has been edited: {:016x}{}\n", text,
                     opening, Checksum().add(text).value(), closing);
}

bool Seal::may_replace(const std::filesystem::path& path) const {
  if (!is_regular_file(symlink_status(path))) return !exists(symlink_status(path));
  try {
    const MappedFile file(path);
    const std::string_view text = file.text();
    const size_t seal = add_to("").size();
    return text.size() > seal && text == add_to(text.substr(0, text.size() - seal));
  } catch (const Error&) {
    return false;
  }
}

}  // namespace propane::commands
