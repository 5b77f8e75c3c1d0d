// The one thread pool.
#pragma once

#include <cstdint>

namespace propane {

// The count holds for the loops that the calling thread starts. 0 is every core, or on a Mac every
// performance core.
void set_thread_count(int threads);
int thread_count();
// Within a body of parallel_for, it is a number below thread_count() that no other worker has.
int worker_index();
// Call this on a thread that others wait on: macOS may otherwise move it to the efficiency cores.
void prefer_fast_cores();

namespace detail {
using RangeBody = void (*)(const void* context, int64_t begin, int64_t end);
void run_ranges(int64_t count, int64_t grain, RangeBody body, const void* context);
}  // namespace detail

// Calls body(begin, end) for the ranges [0, grain), [grain, 2 grain), ... up to `count`. The ranges
// do not depend on the number of threads, so neither does a sum taken range by range. Allocates
// nothing. `body` must not throw.
template <class Body>
void parallel_for(int64_t count, int64_t grain, const Body& body) {
  detail::run_ranges(
      count, grain,
      [](const void* context, int64_t begin, int64_t end) {
        (*static_cast<const Body*>(context))(begin, end);
      },
      &body);
}

}  // namespace propane
