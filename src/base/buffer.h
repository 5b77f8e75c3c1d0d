// Owned memory for tensors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace propane {

using Bytes = std::span<const std::byte>;

// The memory is zeroed and page-aligned. Pages cost nothing until they are touched.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(size_t size_bytes);  // Throws Error if the system refuses.

  // Returns how many buffers this process has made.
  static int64_t count();

  [[nodiscard]] std::byte* data() const { return data_.get(); }
  [[nodiscard]] size_t size() const { return data_ ? data_.get_deleter().size_bytes : 0; }
  template <class T>
  [[nodiscard]] std::span<T> as() const {
    return {reinterpret_cast<T*>(data()), size() / sizeof(T)};
  }

 private:
  struct Unmap {
    size_t size_bytes;
    void operator()(std::byte* data) const;
  };
  std::unique_ptr<std::byte, Unmap> data_;
};

// Returns the machine's memory, or less where a container or `ulimit` allows less.
uint64_t usable_memory_bytes();

}  // namespace propane
