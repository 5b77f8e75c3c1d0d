// Files for tests to read and write.
#pragma once

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>
#include <string>

#include "base/error.h"
#include "base/mapped_file.h"

namespace propane::test {

// Other people's files, which are not part of the repository. Skip the test without them.
inline std::filesystem::path shared_folder() {
  const char* folder = std::getenv("PROPANE_SHARED");
  return folder != nullptr ? folder : PROPANE_SOURCE_DIR "/../shared";
}

inline std::string read(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  PROPANE_CHECK(file.is_open(), "cannot read {}", path.string());
  std::ostringstream contents;
  contents << file.rdbuf();
  return contents.str();
}

// Every file and folder under `folder`, with the files' contents.
inline std::map<std::string, std::string> snapshot(const std::filesystem::path& folder) {
  std::map<std::string, std::string> contents;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    contents[entry.path().lexically_relative(folder)] = entry.is_regular_file() ? read(entry) : "";
  }
  return contents;
}

// A fresh folder, removed afterwards.
class Scratch {
 public:
  Scratch() {
    std::string name = std::filesystem::temp_directory_path() / "propane-test-XXXXXX";
    PROPANE_CHECK(mkdtemp(name.data()) != nullptr, "cannot make {}", name);
    path_ = name;
  }
  ~Scratch() {
    std::error_code ignored;
    remove_all(path_, ignored);
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }

  // Makes the folders on the way, and returns the file's path.
  std::filesystem::path write(const std::filesystem::path& name, std::string_view contents) {
    std::filesystem::path file = path_ / name;
    create_directories(file.parent_path());
    std::ofstream(file, std::ios::binary) << contents;
    return file;
  }

 private:
  std::filesystem::path path_;
};

// The bytes of an array of numbers, as a file holds them.
template <class Range>
std::string raw(const Range& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(values[0])};
}

}  // namespace propane::test
