// Hands out the ranges of parallel_for to whichever workers the source of threads gives.
#include "base/parallel/workers.h"

#ifdef __APPLE__
#include <sys/sysctl.h>
#else
#include <sched.h>
#endif

#include <algorithm>
#include <array>
#include <atomic>
#include <span>
#include <thread>

#include "base/parallel.h"
#include "base/shape.h"

namespace propane {
namespace {

thread_local int chosen_threads = 0;
thread_local int this_worker = 0;
thread_local bool in_loop = false;

// Each worker starts on a share of its own, so that it finds the same rows in its cache from kernel
// to kernel. Then it takes what is left of the others', since cores are slow or busy at times.
struct Loop {
  struct alignas(128) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

  int64_t count, grain;
  detail::RangeBody body;
  const void* context;
  std::span<Share> shares;

  void run(int64_t range) const {
    body(context, range * grain, std::min(count, (range + 1) * grain));
  }
};

void work(void* context, size_t worker) {
  const Loop& loop = *static_cast<Loop*>(context);
  in_loop = true;
  this_worker = static_cast<int>(worker);
  for (size_t i = 0; i < loop.shares.size(); ++i) {
    Loop::Share& share = loop.shares[(worker + i) % loop.shares.size()];
    for (int64_t range = share.next++; range < share.end; range = share.next++) loop.run(range);
  }
  this_worker = 0;
  in_loop = false;
}

// On a Mac these are the performance cores: a kernel would end up waiting for the slow ones.
int count_cores() {
#ifdef __APPLE__
  int cores = 0;
  size_t size = sizeof cores;
  if (sysctlbyname("hw.perflevel0.logicalcpu", &cores, &size, nullptr, 0) == 0) return cores;
#else
  if (cpu_set_t set; sched_getaffinity(0, sizeof set, &set) == 0) return CPU_COUNT(&set);
#endif
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

}  // namespace

void set_thread_count(int threads) { chosen_threads = threads; }

int thread_count() {
  static const int kCores = count_cores();
  return chosen_threads > 0 ? chosen_threads : kCores;
}

int worker_index() { return this_worker; }

void detail::run_ranges(int64_t count, int64_t grain, RangeBody body, const void* context) {
  Loop loop{count, std::max<int64_t>(grain, 1), body, context};
  const int64_t ranges = ceil_div(count, loop.grain);
  const int64_t workers = in_loop ? 1 : std::min<int64_t>(thread_count(), ranges);
  if (workers <= 1) {
    for (int64_t range = 0; range < ranges; ++range) loop.run(range);
    return;
  }
  thread_local std::array<Loop::Share, 64> shares;
  const int64_t parts = std::min<int64_t>(workers, std::ssize(shares));
  for (int64_t i = 0; i < parts; ++i) {
    shares[i].next.store(ranges * i / parts, std::memory_order_relaxed);
    shares[i].end = ranges * (i + 1) / parts;
  }
  loop.shares = std::span(shares).first(parts);
  run_workers(workers, work, &loop);
}

}  // namespace propane
