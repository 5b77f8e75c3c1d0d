#include "runtime/workspace.h"

#include <algorithm>

#include "base/error.h"

namespace propane::runtime {

using compiler::Space;
using compiler::View;

namespace {

kernels::Matrix within(void* base, const View& view) {
  return {static_cast<std::byte*>(base) + view.offset * size_of(view.dtype), view.dtype, view.rows,
          view.cols, view.stride};
}

}  // namespace

Workspace::Workspace(const compiler::Schedule& schedule, std::span<float> weights,
                     engine::Engine* engine, const Borrowed& borrowed)
    : schedule_(schedule),
      weights_(weights),
      borrowed_(borrowed),
      arena_(schedule.arena_bytes),
      frozen_(borrowed.frozen.empty() ? schedule.frozen_bytes : 0),
      token_ids_(sizeof(int32_t) * schedule.pass.tokens()),
      target_ids_(sizeof(int32_t) * schedule.pass.tokens()) {
  if (borrowed.frozen.empty()) borrowed_.frozen = frozen_.as<std::byte>();
  if (schedule.forward_steps < schedule.steps.size()) gradients_ = Buffer(weights.size_bytes());
  if (std::ranges::any_of(schedule.mirrors, [](const compiler::Mirror& mirror) {
        return mirror.to.space == Space::kNarrowWeights;
      })) {
    narrow_weights_ = Buffer(weights.size() * size_of(DType::kBF16));
  }
  PROPANE_CHECK(schedule.surfaces.empty() || engine != nullptr, "this plan needs an engine");
  for (const compiler::SurfacePlan& plan : schedule.surfaces) {
    if (plan.cache_layer >= 0) continue;
    slots_.resize(std::max<size_t>(slots_.size(), plan.slot + 1));
    if (!slots_[plan.slot]) slots_[plan.slot] = engine->allocate({"fp16", plan.shape});
  }
}

engine::Surface& Workspace::surface(int index) const {
  const compiler::SurfacePlan& plan = schedule_.surfaces[index];
  return plan.cache_layer >= 0 ? borrowed_.cache->surface(plan.cache_layer) : *slots_[plan.slot];
}

kernels::Matrix Workspace::resolve(const View& view) const {
  switch (view.space) {
    case Space::kArena:
      return within(arena_.data() + schedule_.buffers[view.index].offset_bytes, view);
    case Space::kWeights: return within(weights_.data(), view);
    case Space::kNarrowWeights: return within(narrow_weights_.data(), view);
    case Space::kGradients: return within(gradients_.data(), view);
    case Space::kFrozen: return within(borrowed_.frozen.data(), view);
    case Space::kTokenIds: return within(token_ids_.data(), view);
    case Space::kTargetIds: return within(target_ids_.data(), view);
    case Space::kSurface: break;
  }
  PROPANE_BUG("a surface must be opened");
}

Opened::Opened(const Workspace& workspace, const View& view, engine::Access access) {
  if (view.space == Space::kSurface) {
    matrix_ = within(mapping_.emplace(workspace.surface(view.index), access).data(), view);
  } else {
    matrix_ = workspace.resolve(view);
  }
}

}  // namespace propane::runtime
