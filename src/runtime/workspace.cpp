#include "runtime/workspace.h"

#include <algorithm>

#include "base/error.h"

namespace propane::runtime {

using compiler::Holds;
using compiler::Space;
using compiler::View;

Workspace::Workspace(const compiler::Schedule& schedule, WeightStore& weights,
                     engine::Engine* engine, KvCache* cache)
    : schedule_(schedule),
      weights_(weights.trained().all()),
      cache_(cache),
      arena_(schedule.arena_bytes),
      gradients_(schedule.trains() ? weights_.size_bytes() : 0),
      token_ids_(sizeof(int32_t) * schedule.decisions.micro_batch.tokens()),
      positions_(token_ids_.size()),
      target_ids_(sizeof(int32_t) * schedule.decisions.micro_batch.losses()),
      scored_indices_(target_ids_.size()),
      loss_weights_(target_ids_.size()),
      hits_(target_ids_.size()) {
  PROPANE_CHECK(schedule.surfaces.empty() || engine != nullptr, "this plan needs an engine");
  for (const auto& form : schedule.copies) copies_.push_back(weights.share(form, engine));
  for (const compiler::SurfacePlan& plan : schedule.surfaces) {
    if (!plan.has_slot()) continue;
    slots_.resize(std::max<size_t>(slots_.size(), plan.index + 1));
    if (!slots_[plan.index]) slots_[plan.index] = engine->allocate({"fp16", plan.shape});
  }
}

engine::Surface& Workspace::surface(int index) const {
  const compiler::SurfacePlan& plan = schedule_.surfaces[index];
  if (plan.holds == Holds::kCache) return cache_->surface(plan.index);
  return plan.holds == Holds::kWorkingCopy ? *copies_[plan.index]->surface : *slots_[plan.index];
}

kernels::Matrix Workspace::resolve(const View& view) const {
  switch (view.space) {
    case Space::kArena:
      return within(arena_.data() + schedule_.buffers[view.index].offset_bytes, view);
    case Space::kWorkingCopy: return within(copies_[view.index]->buffer.data(), view);
    case Space::kWeights: return within(weights_.data(), view);
    case Space::kGradients: return within(gradients_.data(), view);
    case Space::kTokenIds: return within(token_ids_.data(), view);
    case Space::kTargetIds: return within(target_ids_.data(), view);
    case Space::kLossWeights: return within(loss_weights_.data(), view);
    case Space::kScoredIndices: return within(scored_indices_.data(), view);
    case Space::kSurface: break;
  }
  return {};
}

Mapped Workspace::map(const View& view, engine::Access access) const {
  if (view.space == Space::kSurface) return {surface(view.index), access, view};
  return Mapped(resolve(view));
}

}  // namespace propane::runtime
