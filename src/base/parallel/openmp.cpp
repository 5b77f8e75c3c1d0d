// parallel_for on OpenMP, which is oneDNN's own pool: two pools would compete for the cores.
#include "base/parallel.h"

#include <omp.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "base/shape.h"

namespace propane {

void set_thread_count(int threads) {
  static const int kDefault = omp_get_max_threads();
  omp_set_num_threads(threads > 0 ? threads : kDefault);
}

int thread_count() { return omp_get_max_threads(); }

int thread_index() { return omp_get_thread_num(); }

void detail::run_ranges(int64_t count, int64_t grain, RangeBody body, const void* context) {
  grain = std::max<int64_t>(grain, 1);
  const int64_t ranges = ceil_div(count, grain);
  const auto run = [&](int64_t i) { body(context, i * grain, std::min(count, (i + 1) * grain)); };
  if (ranges <= 1 || thread_count() == 1 || omp_in_parallel() != 0) {
    for (int64_t i = 0; i < ranges; ++i) run(i);
    return;
  }
  // A thread starts on its own share, so that it meets the same rows from kernel to kernel and
  // finds them in its cache. Then it helps the others, since cores seldom run at one speed.
  struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };
  constexpr int kMostShares = 32;
  std::array<Share, kMostShares> shares;
  const int64_t used = std::min(thread_count(), kMostShares);
  for (int64_t s = 0; s < used; ++s) {
    shares[s].next.store(ceil_div(s * ranges, used), std::memory_order_relaxed);
    shares[s].end = ceil_div((s + 1) * ranges, used);
  }
#pragma omp parallel
  for (int64_t turn = 0; turn < used; ++turn) {
    Share& share = shares[(omp_get_thread_num() + turn) % used];
    for (int64_t i = share.next++; i < share.end; i = share.next++) run(i);
  }
}

}  // namespace propane
