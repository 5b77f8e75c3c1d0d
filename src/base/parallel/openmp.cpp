// parallel_for on OpenMP, which is oneDNN's own pool: two pools would compete for the cores.
#include "base/parallel.h"

#include <omp.h>

#include <algorithm>

#include "base/shape.h"

namespace propane {

void set_thread_count(int threads) {
  static const int kDefault = omp_get_max_threads();
  omp_set_num_threads(threads > 0 ? threads : kDefault);
}

int thread_count() { return omp_get_max_threads(); }

void detail::run_ranges(int64_t count, int64_t grain, RangeBody body, const void* context) {
  grain = std::max<int64_t>(grain, 1);
  const int64_t ranges = ceil_div(count, grain);
  const auto run = [&](int64_t i) { body(context, i * grain, std::min(count, (i + 1) * grain)); };
  if (ranges <= 1 || thread_count() == 1 || omp_in_parallel() != 0) {
    for (int64_t i = 0; i < ranges; ++i) run(i);
    return;
  }
  // The schedule is static, so a thread finds the same rows in its cache from kernel to kernel. It
  // also has all the scratch memory that it will need after one step.
#pragma omp parallel for schedule(static)
  for (int64_t i = 0; i < ranges; ++i) run(i);
}

}  // namespace propane
