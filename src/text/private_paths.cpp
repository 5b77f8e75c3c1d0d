#include "text/private_paths.h"

#include <algorithm>
#include <cstdlib>

namespace propane::text {
namespace {

constexpr std::string_view kBeforeAPath = " \t\n\"'`([{<=:,";
constexpr std::string_view kAfterAPath = " \t\n\"'`)]}>:,;";

std::string_view without_last_slashes(std::string_view path) {
  return path.substr(0, path.find_last_not_of('/') + 1);
}

std::string_view home_folder() {
  const char* home = std::getenv("HOME");
  return without_last_slashes(home != nullptr ? home : "");
}

std::string shorten(std::string_view path) {
  path = without_last_slashes(path);
  return path == home_folder() ? "~" : "..." + std::string(path.substr(path.rfind('/')));
}

// A folder's name may have spaces in it, so the path that `text` starts with takes in the whole of
// the home folder, and each next word that has a slash within it.
size_t path_length(std::string_view text) {
  const auto end_of_word = [&](size_t from) {
    return std::min(text.find_first_of(kAfterAPath, from), text.size());
  };
  size_t end = end_of_word(text.starts_with(home_folder()) ? home_folder().size() : 0);
  while (text.substr(end).starts_with(' ')) {
    const size_t slash = text.find('/', end);
    if (slash == end + 1 || slash >= end_of_word(end + 1)) break;
    end = end_of_word(slash);
  }
  return end;
}

bool is_public(std::string_view path) {
  const bool is_web_address = path.starts_with("//") && !path.starts_with("///");
  return is_web_address || without_last_slashes(path).empty() ||
         path.starts_with("/System/Library/") || path.starts_with("/usr/lib/");
}

}  // namespace

std::string without_private_paths(std::string_view message) {
  std::string safe;
  while (!message.empty()) {
    const bool is_path =
        message[0] == '/' && (safe.empty() || kBeforeAPath.find(safe.back()) != std::string::npos);
    const std::string_view part = message.substr(0, is_path ? path_length(message) : 1);
    safe += is_path && !is_public(part) ? shorten(part) : std::string(part);
    message.remove_prefix(part.size());
  }
  return safe;
}

std::string without_private_path(std::string_view value) {
  return value.starts_with('/') && !is_public(value) ? shorten(value) : std::string(value);
}

}  // namespace propane::text
