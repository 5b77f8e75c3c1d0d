// parallel_for without OpenMP.
#include "base/parallel/workers.h"

#include <algorithm>
#include <atomic>
#include <thread>

#include "base/parallel.h"
#include "base/shape.h"

namespace propane {
namespace {

std::atomic<int> chosen_threads = 0;
thread_local bool in_loop = false;

struct Loop {
  int64_t count;
  int64_t grain;
  detail::RangeBody body;
  const void* context;
  // Ranges go to whoever is free, because Apple's cores are of two speeds.
  std::atomic<int64_t> next = 0;

  void drain() {
    for (int64_t begin = next.fetch_add(grain); begin < count; begin = next.fetch_add(grain)) {
      body(context, begin, std::min(count, begin + grain));
    }
  }
};

void work(void* loop, size_t /*worker*/) {
  in_loop = true;
  static_cast<Loop*>(loop)->drain();
  in_loop = false;
}

}  // namespace

void set_thread_count(int threads) { chosen_threads = threads; }

int thread_count() {
  static const int kCores = std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
  const int chosen = chosen_threads;
  return chosen > 0 ? chosen : kCores;
}

void detail::run_ranges(int64_t count, int64_t grain, RangeBody body, const void* context) {
  Loop loop{count, std::max<int64_t>(grain, 1), body, context};
  const int64_t workers = std::min<int64_t>(thread_count(), ceil_div(count, loop.grain));
  if (workers <= 1 || in_loop) {
    loop.drain();
  } else {
    run_workers(workers, work, &loop);
  }
}

}  // namespace propane
