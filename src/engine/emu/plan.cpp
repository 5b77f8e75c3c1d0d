#include "engine/emu/plan.h"

#include <algorithm>
#include <map>
#include <set>

namespace propane::engine::emu {
namespace {

// Allocates by best fit, and merges neighbouring gaps.
class Arena {
 public:
  int64_t take(int64_t size) {
    const auto fit = by_size_.lower_bound({size, 0});
    if (fit == by_size_.end()) {
      top_ += size;
      peak_ = std::max(peak_, top_);
      return top_ - size;
    }
    const auto [gap, start] = *fit;
    forget(start);
    if (gap > size) remember(start + size, gap - size);
    return start;
  }

  void give_back(int64_t start, int64_t size) {
    if (by_start_.contains(start + size)) size += forget(start + size);
    if (auto before = by_start_.lower_bound(start); before != by_start_.begin()) {
      --before;
      if (before->first + before->second == start) {
        start = before->first;
        size += forget(start);
      }
    }
    if (start + size == top_) {
      top_ = start;
    } else {
      remember(start, size);
    }
  }

  [[nodiscard]] int64_t peak() const { return peak_; }

 private:
  void remember(int64_t start, int64_t size) {
    by_start_.emplace(start, size);
    by_size_.emplace(size, start);
  }
  int64_t forget(int64_t start) {
    const int64_t size = by_start_.extract(start).mapped();
    by_size_.erase({size, start});
    return size;
  }

  std::map<int64_t, int64_t> by_start_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
  int64_t top_ = 0;
  int64_t peak_ = 0;
};

}  // namespace

void place_blocks(Plan& plan) {
  constexpr int64_t kCacheLineElements = 16;
  const auto room = [&](size_t b) { return round_up(plan.blocks[b].elements, kCacheLineElements); };
  std::vector<int64_t> uses_left(plan.blocks.size());
  for (const Step& step : plan.steps) {
    for (const Region& region : step.reads) ++uses_left[region.block];
    if (step.writes) ++uses_left[step.writes->block];
  }
  Arena arena;
  std::vector<bool> placed(plan.blocks.size());
  const auto use = [&](size_t b) {
    if (--uses_left[b] == 0) arena.give_back(plan.blocks[b].start, room(b));
  };
  for (const Step& step : plan.steps) {
    if (step.writes) {
      const size_t b = step.writes->block;
      if (!placed[b]) plan.blocks[b].start = arena.take(room(b));
      placed[b] = true;
      use(b);
    }
    for (const Region& region : step.reads) use(region.block);
  }
  plan.scratch_elements = arena.peak();
}

}  // namespace propane::engine::emu
