// Lets values that are never alive together share memory.
#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <optional>

#include "compiler/passes/passes.h"

namespace propane::compiler {
namespace {

// A life runs from the first step that touches something to the last.
struct Life {
  size_t first = std::numeric_limits<size_t>::max();
  size_t last = 0;
  void touch(size_t step) { *this = {std::min(first, step), std::max(last, step)}; }
};

std::vector<size_t> by_birth(const std::vector<Life>& lives) {
  std::vector<size_t> order(lives.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) { return lives[i].first; });
  return order;
}

// The input buffer that a call reads for the last time as it writes the same places of its result.
// Writing there saves fetching other lines into the cache.
std::optional<size_t> dead_input(const Schedule& schedule, const std::vector<Life>& lives,
                                 size_t buffer) {
  const size_t now = lives[buffer].first;
  const auto* call =
      now < schedule.steps.size() ? std::get_if<HostCall>(&schedule.steps[now].work) : nullptr;
  if (call == nullptr || !traits_of(call->op).has(graph::kInPlace)) return {};
  const auto places = [](const std::vector<View>& views, size_t index) {
    std::vector<View> found;
    for (View view : views) {
      if (view.space != Space::kArena || view.index != static_cast<int>(index)) continue;
      view.index = 0;
      found.push_back(view);
    }
    return found;
  };
  // Only the first result may, or two could take the same input.
  if (places({call->out[0]}, buffer).empty()) return {};
  for (size_t i = call->in.size(); i-- > 0;) {  // The later ones were made later.
    if (call->in[i].space != Space::kArena) continue;
    const auto input = static_cast<size_t>(call->in[i].index);
    if (lives[input].last == now &&
        schedule.buffers[input].size_bytes == schedule.buffers[buffer].size_bytes &&
        places(call->in, input) == places(call->out, buffer)) {
      return input;
    }
  }
  return {};
}

// First fit, which tends to reuse what was just freed and is still in the cache.
void place_buffers(Schedule& schedule, const std::vector<Life>& lives) {
  std::map<size_t, size_t> alive;  // It maps an offset to the buffer there.
  const auto padded = [&](size_t i) {
    return static_cast<size_t>(round_up(static_cast<int64_t>(schedule.buffers[i].size_bytes), 64));
  };
  for (const size_t i : by_birth(lives)) {
    if (padded(i) == 0) continue;
    std::erase_if(alive,
                  [&](const auto& entry) { return lives[entry.second].last < lives[i].first; });
    size_t offset = 0;
    for (const auto& [start, other] : alive) {
      if (offset + padded(i) <= start) break;
      offset = start + padded(other);
    }
    if (const auto dead = dead_input(schedule, lives, i))
      offset = schedule.buffers[*dead].offset_bytes;
    alive[offset] = i;
    schedule.buffers[i].offset_bytes = offset;
    schedule.arena_bytes = std::max(schedule.arena_bytes, offset + padded(i));
  }
}

void place_surfaces(Schedule& schedule, const std::vector<Life>& lives) {
  std::vector<size_t> tenants;  // The latest surface in each slot.
  for (const size_t i : by_birth(lives)) {
    SurfacePlan& surface = schedule.surfaces[i];
    if (!surface.has_slot()) continue;
    const auto slot = std::ranges::find_if(tenants, [&](size_t tenant) {
      const SurfacePlan& before = schedule.surfaces[tenant];
      return surface.holds == Holds::kScratch && before.holds == Holds::kScratch &&
             before.shape == surface.shape && lives[tenant].last < lives[i].first;
    });
    surface.index = static_cast<int>(slot - tenants.begin());
    if (slot == tenants.end()) tenants.emplace_back();
    tenants[surface.index] = i;
  }
}

}  // namespace

void plan_memory(Unit& unit) {
  Schedule& schedule = unit.schedule;
  std::vector<Life> buffers(schedule.buffers.size()), surfaces(schedule.surfaces.size());
  size_t now = 0;
  const auto touch = [&](const View& view) {
    if (view.space == Space::kArena) buffers[view.index].touch(now);
    if (view.space == Space::kSurface) surfaces[view.index].touch(now);
  };
  for (const Step& step : schedule.steps) {
    for (const View& view : schedule.views_of(step)) touch(view);
    ++now;
  }
  if (schedule.result) touch(*schedule.result);
  place_buffers(schedule, buffers);
  place_surfaces(schedule, surfaces);
}

}  // namespace propane::compiler
