// Reading little-endian fields at offsets that a file gives, none of which is trusted.
#pragma once

#include <algorithm>

#include "base/buffer.h"
#include "base/error.h"
#include "formats/compiled/tensor.h"
#include "formats/elements.h"

namespace propane::formats {

// A named stretch of a file. Whatever would read past its end throws Error.
class Extent {
 public:
  Extent(Bytes bytes, const char* name) : bytes_(bytes), name_(name) {}

  [[nodiscard]] Bytes bytes() const { return bytes_; }
  [[nodiscard]] uint64_t size() const { return bytes_.size(); }

  [[nodiscard]] Extent part(uint64_t offset, uint64_t size_bytes, const char* name) const {
    check(offset, size_bytes, name);
    return {bytes_.subspan(offset, size_bytes), name};
  }
  void check(uint64_t offset, uint64_t size_bytes, const char* name) const {
    if (offset <= size() && size_bytes <= size() - offset) return;
    throw Error("{} of {} bytes at offset {} runs past the end of {}, which has {}", name,
                size_bytes, offset, name_, size());
  }

  [[nodiscard]] uint32_t u32(uint64_t offset) const { return number<uint32_t>(offset); }
  [[nodiscard]] uint64_t u64(uint64_t offset) const { return number<uint64_t>(offset); }

  // Text ends at a zero, after `most` bytes, or with the extent.
  [[nodiscard]] std::string text(uint64_t offset, uint64_t most = kMaxCompiledNameBytes) const {
    check(offset, 1, "a name");
    const std::string_view rest(reinterpret_cast<const char*>(&bytes_[offset]),
                                std::min(most, size() - offset));
    return std::string(rest.substr(0, rest.find('\0')));
  }

 private:
  template <class T>
  [[nodiscard]] T number(uint64_t offset) const {
    check(offset, sizeof(T), "a field");
    return load<T>(bytes_, offset);
  }

  Bytes bytes_;
  const char* name_;
};

}  // namespace propane::formats
