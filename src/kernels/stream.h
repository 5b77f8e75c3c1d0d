// For kernels that read their weights once, and so wait on memory. A core that reads from one place
// keeps too few lines in flight to get its share of the bandwidth, so they read from several.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/parallel.h"
#include "base/shape.h"

// Keeps an array of sums in registers, which GCC's -O2 would not.
#define PROPANE_UNROLL _Pragma("GCC unroll 8")

namespace propane::kernels {

// The hardware's own prefetcher starts afresh at each page.
inline void prefetch_after(const void* data, int64_t offset = 0) {
  constexpr uintptr_t kAheadBytes = 512;
  const uintptr_t address = reinterpret_cast<uintptr_t>(data) + offset + kAheadBytes;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie past the end of the array.
  __builtin_prefetch(reinterpret_cast<const void*>(address));
}

// Cuts [begin, end) into `count` runs, to be read side by side.
struct Streams {
  Streams(int64_t first, int64_t past, int64_t count)
      : begin(first), end(past), steps(ceil_div(past - first, count)) {}
  // Runs that have ended repeat the last item.
  [[nodiscard]] int64_t at(int64_t stream, int64_t step) const {
    return std::min(begin + stream * steps + step, end - 1);
  }

  int64_t begin, end, steps;
};

// Calls body(begin, end) on long ranges of `count` items, the same number for each thread. So the
// result for an item must not depend on its range.
template <class Body>
void for_long_ranges(int64_t count, int64_t item_bytes, const Body& body) {
  constexpr int64_t kLeastBytes = 1 << 15, kMostBytes = 1 << 21;
#ifdef __APPLE__
  // A worker may wake late, or on an efficiency core, and the others can then take over its share.
  const int64_t multiple = int64_t{4} * thread_count();
#else
  const int64_t multiple = thread_count();
#endif
  const int64_t bytes = std::max<int64_t>(count * item_bytes, 1);
  const int64_t ranges =
      std::min(round_up(ceil_div(bytes, kMostBytes), multiple), ceil_div(bytes, kLeastBytes));
  parallel_for(count, ceil_div(count, ranges), body);
}

}  // namespace propane::kernels
