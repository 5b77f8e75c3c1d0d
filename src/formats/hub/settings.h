// The environment variables that Hugging Face's own clients read, with the same meanings.
#pragma once

#include <filesystem>
#include <string>

namespace propane::formats::hub {

struct Settings {
  std::string endpoint;  // It has no slash at its end.
  std::filesystem::path cache;
  std::string token;  // It is a secret, and may be empty.
  bool withholds_token = false;
  bool offline = false;
  bool uses_symlinks = true;
  bool shows_progress = true;
  int head_timeout_s = 0;  // A request fails after a silence this long.
  int download_timeout_s = 0;
  std::string http_proxy;  // libcurl reads the other proxy variables itself.
  std::string ca_file;     // If this or the next is empty, the system's is used.
  std::string ca_folder;

  // Throws Error.
  static Settings from_environment();
};

}  // namespace propane::formats::hub
