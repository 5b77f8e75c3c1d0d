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
                     engine::Engine* engine)
    : schedule_(schedule),
      weights_(weights),
      arena_(schedule.arena_bytes),
      frozen_(schedule.frozen_bytes),
      token_ids_(sizeof(int32_t) * schedule.pass.tokens()),
      target_ids_(sizeof(int32_t) * schedule.pass.tokens()) {
  if (schedule.forward_steps < schedule.steps.size()) gradients_ = Buffer(weights.size_bytes());
  if (std::ranges::any_of(schedule.mirrors, [](const compiler::Mirror& mirror) {
        return mirror.to.space == Space::kNarrowWeights;
      })) {
    narrow_weights_ = Buffer(weights.size() * size_of(DType::kBF16));
  }
  PROPANE_CHECK(schedule.surfaces.empty() || engine != nullptr, "this plan needs an engine");
  for (const compiler::SurfacePlan& plan : schedule.surfaces) {
    slots_.resize(std::max<size_t>(slots_.size(), plan.slot + 1));
    if (!slots_[plan.slot]) slots_[plan.slot] = engine->allocate({"fp16", plan.shape});
  }
}

engine::Surface& Workspace::surface(int index) const {
  return *slots_[schedule_.surfaces[index].slot];
}

kernels::Matrix Workspace::resolve(const View& view) const {
  switch (view.space) {
    case Space::kArena:
      return within(arena_.data() + schedule_.buffers[view.index].offset_bytes, view);
    case Space::kWeights: return within(weights_.data(), view);
    case Space::kNarrowWeights: return within(narrow_weights_.data(), view);
    case Space::kGradients: return within(gradients_.data(), view);
    case Space::kFrozen: return within(frozen_.data(), view);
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
