// One process at a time writes to a folder.
#pragma once

#include <filesystem>
#include <optional>

namespace propane {

// The lock is on a file in the folder, because NFS shares the locks of files between machines, and
// not those of folders. The system drops it however the process ends, so it cannot go stale.
class FolderLock {
 public:
  static constexpr const char* kFileName = ".propane.lock";

  // The folder must exist. Throws Error if another process holds it.
  explicit FolderLock(std::filesystem::path folder);
  ~FolderLock();
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;

  // Returns the folder's present path, which a rename changes. Throws Error if it was deleted.
  [[nodiscard]] std::filesystem::path folder() const;

  // Returns nothing if the file system has no locks.
  static std::optional<bool> is_held(const std::filesystem::path& folder);

 private:
  std::filesystem::path folder_;
  int fd_ = -1;
};

}  // namespace propane
