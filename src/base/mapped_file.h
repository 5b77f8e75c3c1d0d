// Reading a file without copying it.
#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "base/buffer.h"

namespace propane {

class MappedFile {
 public:
  // Throws Error, with the path and the cause, unless `path` is a readable regular file.
  explicit MappedFile(const std::filesystem::path& path);

  [[nodiscard]] Bytes bytes() const { return {data_.get(), size_}; }
  [[nodiscard]] std::string_view text() const {
    return {reinterpret_cast<const char*>(data_.get()), size_};
  }

  // Tells whether the file has been written to since it was mapped, which changes bytes() too. A
  // file that was removed, or replaced by a rename, has not.
  [[nodiscard]] bool has_changed() const;

 private:
  std::filesystem::path path_;
  uint64_t inode_ = 0;
  std::filesystem::file_time_type written_;
  std::shared_ptr<const std::byte> data_;
  size_t size_ = 0;
};

}  // namespace propane
