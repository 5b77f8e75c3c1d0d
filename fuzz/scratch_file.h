// For fuzzing the readers that map their files.
#pragma once

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

#include "base/error.h"

namespace propane::fuzz {

// Writes a file in a folder that lasts as long as the process.
inline std::filesystem::path scratch_file(std::string_view name, std::string_view contents) {
  static struct Folder {
    std::string path = std::filesystem::temp_directory_path() / "propane-fuzz-XXXXXX";
    Folder() { PROPANE_CHECK(mkdtemp(path.data()) != nullptr, "cannot make {}", path); }
    ~Folder() {
      std::error_code ignored;
      std::filesystem::remove_all(path, ignored);
    }
    Folder(const Folder&) = delete;
    Folder& operator=(const Folder&) = delete;
  } folder;
  std::filesystem::path file = std::filesystem::path(folder.path) / name;
  create_directories(file.parent_path());
  remove(file);  // Truncating would make some file systems flush.
  std::ofstream(file, std::ios::binary) << contents;
  return file;
}

// An Error is a refusal, which is right for most inputs. Anything else that is thrown is a bug.
template <class Read>
void unless_refused(const Read& read) {
  try {
    read();
  } catch (const Error&) {
    return;
  }
}

}  // namespace propane::fuzz
