// Where the tests find other people's files, which are not part of the repository.
#pragma once

#include <cstdlib>
#include <filesystem>

namespace propane::mil {

inline std::filesystem::path shared_folder() {
  const char* folder = std::getenv("PROPANE_SHARED");
  return folder != nullptr ? folder : PROPANE_SOURCE_DIR "/../shared";
}

}  // namespace propane::mil
