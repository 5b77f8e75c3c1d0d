#include "base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "base/error.h"

namespace propane {

MappedFile::MappedFile(const std::filesystem::path& path) : path_(path) {
  // O_NONBLOCK: opening a pipe would otherwise wait for a writer.
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (fd < 0) {
    throw Error("{}: cannot be read ({}); check the path", path.string(), std::strerror(errno));
  }
  struct stat status{};
  const bool regular = fstat(fd, &status) == 0 && S_ISREG(status.st_mode);
  size_ = regular ? static_cast<size_t>(status.st_size) : 0;
  void* memory = size_ > 0 ? mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, fd, 0) : nullptr;
  const int cause = errno;
  close(fd);
  if (!regular) {
    throw Error("{}: is {}; give the path of a file", path.string(),
                S_ISDIR(status.st_mode) ? "a folder" : "a pipe or a device");
  }
  if (memory == MAP_FAILED) {
    throw Error("{}: cannot be mapped ({}); copy it to a local disk", path.string(),
                std::strerror(cause));
  }
  if (memory != nullptr) {
    data_ = {static_cast<const std::byte*>(memory),
             [memory, size = size_](const std::byte* /*data*/) { munmap(memory, size); }};
  }
  inode_ = status.st_ino;
  written_ = last_write_time(path);
  if (text().starts_with("version https://git-lfs")) {
    throw Error("{}: is a Git LFS pointer, not the file itself; run `git lfs pull`", path.string());
  }
}

bool MappedFile::has_changed() const {
  struct stat status{};
  return stat(path_.c_str(), &status) == 0 && status.st_ino == inode_ &&
         (static_cast<size_t>(status.st_size) != size_ || last_write_time(path_) != written_);
}

}  // namespace propane
