#include "device/race.h"

#include <algorithm>
#include <cmath>
#include <fstream>

#include "base/parallel.h"
#include "engine/ane/driver.h"

namespace propane::device {
namespace {

// The first run pays for page faults and for waking the engine, so there are at least two.
double best_seconds(const Race::Work& work, double (*clock)()) {
  constexpr int kMostRuns = 10;
  constexpr double kEnoughSeconds = 0.25;
  double best = HUGE_VAL;
  const double start = clock();
  for (int run = 0; run < 2 || (run < kMostRuns && clock() - start < kEnoughSeconds); ++run) {
    const double begin = clock();
    work();
    best = std::min(best, clock() - begin);
  }
  return best;
}

}  // namespace

Race::Race(const VerdictCache& verdicts, const compiler::Schedule& engine,
           const compiler::Request& request)
    : path_(verdicts.path_of(engine, fmt::format("speedup, {} steps, {} x {}, {}, {} threads",
                                                 engine.steps.size(), request.rows, request.seq,
                                                 name_of(request.precision), thread_count()))) {
  if (double known = 0; std::ifstream(path_) >> known && known > 0) speedup_ = known;
  // A loss may have been noise, and nothing else would try the engine again.
  if (is_lost() && VerdictCache::is_old(path_)) speedup_.reset();
}

void Race::time_host(const Work& work) { host_seconds_ = best_seconds(work, engine::wall_seconds); }

void Race::time_engine(const Work& work) {
  speedup_ = host_seconds_ / best_seconds(work, engine::engine_seconds);
  VerdictCache::write(path_, fmt::format("{}\n", *speedup_));
}

std::string Race::describe() const {
  const double speedup = speedup_.value_or(1);
  if (!is_lost()) return fmt::format("the engine is {:.2f} times as fast as the CPU", speedup);
  const std::string loss =
      fmt::format("the CPU is {:.2f} times as fast as the engine", 1 / speedup);
  const bool was_timed = host_seconds_ > 0;
  return loss + (was_timed ? "" : fmt::format(" (remembered in {})", path_.parent_path().string()));
}

}  // namespace propane::device
