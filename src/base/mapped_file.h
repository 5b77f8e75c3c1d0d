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

 private:
  std::shared_ptr<const std::byte> data_;
  size_t size_ = 0;
};

}  // namespace propane
