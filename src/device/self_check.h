// An engine must prove each block against the host before it is trusted with it.
#pragma once

#include <optional>

#include "base/notice.h"
#include "device/verdict_cache.h"

namespace propane::device {

// Unlike a fresh model's, these make every op matter: scores near 1, and gains that differ.
void draw_weights(const graph::Parameter& parameter, int64_t first_row, std::span<float> values);

// Tries blocks on a few of the model's layers, with weights that make every op matter. Those layers
// have the same programs as the whole model, but for baked values and a rescaled residual stream.
class SelfCheck {
 public:
  // The engines and `verdicts` must outlive it. Programs with random weights baked in are of no
  // further use, so they go to `throwaway` if there is one.
  SelfCheck(const graph::Model& model, const compiler::Decisions& decisions, engine::Engine& engine,
            const VerdictCache& verdicts, engine::Engine* throwaway = nullptr);

  // The verdict on the layers or the head under `plan`, unless that gives the engine no part of
  // them. Their forward and backward programs stand or fall together.
  std::optional<Verdict> judge(graph::BlockRole role, compiler::Plan plan);
  // The first of `plan` and its fallbacks that passes, or else the host. `notify` hears of each
  // fall.
  compiler::Plan settle(graph::BlockRole role, compiler::Plan plan, const Notify& notify);

 private:
  graph::Model model_;
  compiler::Decisions decisions_;
  engine::Engine& engine_;
  engine::Engine& throwaway_;
  const VerdictCache& verdicts_;
};

}  // namespace propane::device
