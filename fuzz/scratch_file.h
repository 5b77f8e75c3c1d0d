// For fuzzing the readers that map their files.
#pragma once

#include <filesystem>
#include <fstream>
#include <string_view>

#include "base/error.h"
#include "base/temporary_folder.h"

namespace propane::fuzz {

// Writes a file in a folder that lasts as long as the process.
inline std::filesystem::path scratch_file(std::string_view name, std::string_view contents) {
  static const TemporaryFolder kFolder;
  std::filesystem::path file = kFolder.path() / name;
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
