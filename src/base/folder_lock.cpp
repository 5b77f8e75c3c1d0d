#include "base/folder_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <thread>

#include "base/refusal.h"

namespace propane {
namespace {

namespace fs = std::filesystem;

bool is_open_file(int fd, const fs::path& path) {
  struct stat open{}, named{};
  return fstat(fd, &open) == 0 && stat(path.c_str(), &named) == 0 && open.st_dev == named.st_dev &&
         open.st_ino == named.st_ino;
}

// Returns the path that leads to an open file now, or an empty one.
fs::path find_open_file(int fd, const fs::path& old_path) {
  if (is_open_file(fd, old_path)) return old_path;
#ifdef __APPLE__
  std::array<char, MAXPATHLEN> name{};
  const fs::path path = fcntl(fd, F_GETPATH, name.data()) == 0 ? name.data() : "";
#else
  std::error_code unknown;
  const fs::path path = fs::read_symlink(fmt::format("/proc/self/fd/{}", fd), unknown);
#endif
  return is_open_file(fd, path) ? path : "";
}

}  // namespace

FolderLock::FolderLock(fs::path folder) : folder_(std::move(folder)) {
  const fs::path file = folder_ / kFileName;
  // It takes several tries, because an onlooker holds the lock for a moment in is_held().
  for (int tries = 0; tries < 25; ++tries) {
    fd_ = open(file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (fd_ < 0) {
      throw Refusal(
          fmt::format("{}: cannot be written in ({})", folder_.string(), std::strerror(errno)),
          {another_output()});
    }
    // A file system that has no locks should still be usable.
    const bool is_free = flock(fd_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
    // The last holder may have removed the file after it was opened here.
    if (is_free && is_open_file(fd_, file)) return;
    close(fd_);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  throw Refusal(folder_.string() + ": another run is writing there",
                {advise("stop it"), another_output()});
}

FolderLock::~FolderLock() {
  unlink(find_open_file(fd_, folder_ / kFileName).c_str());
  close(fd_);
}

fs::path FolderLock::folder() const {
  const fs::path file = find_open_file(fd_, folder_ / kFileName);
  if (file.empty()) {
    throw Error("{}: was deleted while this run was writing there; start the run again",
                folder_.string());
  }
  return file.parent_path();
}

std::optional<bool> FolderLock::is_held(const fs::path& folder) {
  const int fd = open((folder / kFileName).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (fd < 0) return false;
  const int cause = flock(fd, LOCK_SH | LOCK_NB) == 0 ? 0 : errno;
  close(fd);
  if (cause != 0 && cause != EWOULDBLOCK) return std::nullopt;
  return cause == EWOULDBLOCK;
}

}  // namespace propane
