#include "base/release_pages.h"

#include <sys/mman.h>

#include <algorithm>

#include "base/shape.h"

namespace propane {

void release_pages(const MappedFile& file, Bytes part) {
  // Touching one page may map its neighbours too, up to a huge page of them.
  constexpr int64_t kBlockBytes = 2 << 20;
  const Bytes all = file.bytes();
  const int64_t offset = part.data() - all.data();
  const int64_t begin = offset / kBlockBytes * kBlockBytes;
  const int64_t end =
      std::min<int64_t>(round_up(offset + std::ssize(part), kBlockBytes), std::ssize(all));
  madvise(const_cast<std::byte*>(all.data()) + begin, end - begin, MADV_DONTNEED);
}

}  // namespace propane
