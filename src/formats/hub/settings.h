// The environment variables that Hugging Face's own clients read, with the same meanings.
#pragma once

#include <filesystem>
#include <string>

namespace propane::formats::hub {

struct Settings {
  std::string endpoint;  // With no slash at its end.
  std::filesystem::path cache;
  std::string token;  // A secret, or empty.
  bool withholds_token = false;
  bool offline = false;
  bool uses_symlinks = true;
  bool shows_progress = true;
  int head_timeout_s = 0;  // The longest silence before a request fails.
  int download_timeout_s = 0;
  std::string http_proxy;  // libcurl reads the other proxy variables itself.
  std::string ca_file;     // Empty for the system's, as is the next.
  std::string ca_folder;

  // Throws Error.
  static Settings from_environment();
};

}  // namespace propane::formats::hub
