// Writing a file so that a crash or a full disk leaves either the old one or the new one.
#pragma once

#include <filesystem>
#include <string_view>

#include "base/buffer.h"

namespace propane {

// Writes to `path` + ".tmp". Every failure throws Error and leaves `path` as it was.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path path);
  ~AtomicFile();  // Discards what was not committed.
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void write(Bytes bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  // Flushes to the disk, then takes the place of `path`.
  void commit();

 private:
  [[noreturn]] void fail() const;

  std::filesystem::path path_;
  std::filesystem::path temporary_;
  int fd_;
};

void write_file(const std::filesystem::path& path, Bytes bytes);
void write_file(const std::filesystem::path& path, std::string_view text);

// Makes a rename in `folder` durable. Some file systems cannot, and the data is whole either way.
void sync_folder(const std::filesystem::path& folder);

// Creates `path` and its parents if they are missing. Throws Error.
void make_folder(const std::filesystem::path& path);

}  // namespace propane
