// The logits are by far the widest value. So where the host computes them, it takes a few tokens at
// a time through every step from the first that touches logits to the last, in small buffers:
// linear, loss, gradients -> the same for the first chunk of tokens, then for the next, ...
#include <algorithm>

#include "compiler/passes/passes.h"

namespace propane::compiler {

namespace {

// A chunk reads the whole weight, so it needs enough tokens for that to hide behind its arithmetic.
constexpr int64_t kLeastTokens = 256;
constexpr int64_t kChunkBytes = 32 << 20;

bool holds_logits(const Schedule& schedule, const View& view) {
  return view.space == Space::kArena && schedule.buffers[view.index].holds_logits;
}

Step for_tokens(const Schedule& schedule, Step step, int64_t first, int64_t count) {
  const auto narrow = [&](View& view) {
    if (view.space != Space::kArena && view.space != Space::kTargetIds &&
        view.space != Space::kLossWeights)
      return;
    view = view.part(holds_logits(schedule, view) ? 0 : first, 0, count, view.cols);
    view.first_token = first;
  };
  if (auto* copy = std::get_if<Copy>(&step.work)) {
    narrow(copy->from);
    narrow(copy->to);
  } else {
    std::ranges::for_each(std::get<HostCall>(step.work).in, narrow);
    std::ranges::for_each(std::get<HostCall>(step.work).out, narrow);
  }
  return step;
}

}  // namespace

void chunk_logits(Unit& unit) {
  Schedule& schedule = unit.schedule;
  if (unit.decisions.request.goal == Goal::kLogits) return;
  const auto touches = [&](const auto& test) {
    return [&schedule, test](const Step& step) {
      return std::ranges::any_of(schedule.views_of(step), test);
    };
  };
  const auto touches_logits =
      touches([&](const View& view) { return holds_logits(schedule, view); });
  std::vector<Step>& steps = schedule.steps;
  const auto first = std::ranges::find_if(steps, touches_logits);
  if (first == steps.end()) return;
  const auto end = std::find_if(steps.rbegin(), steps.rend(), touches_logits).base();
  if (std::any_of(first, end,
                  touches([](const View& view) { return view.space == Space::kSurface; }))) {
    return;
  }

  const View logits = schedule.writes(*first)[0];
  const int64_t row_bytes = logits.stride * static_cast<int64_t>(size_of(logits.dtype));
  const int64_t most = std::max(kLeastTokens, kChunkBytes / row_bytes);
  const int64_t tokens = logits.rows, size = ceil_div(tokens, ceil_div(tokens, most));
  std::vector<Step> chunks;
  for (int64_t token = 0; token < tokens; token += size) {
    for (auto step = first; step != end; ++step) {
      chunks.push_back(for_tokens(schedule, *step, token, std::min(size, tokens - token)));
    }
  }
  steps.insert(steps.erase(first, end), chunks.begin(), chunks.end());
  for (BufferPlan& buffer : schedule.buffers) {
    if (buffer.holds_logits) buffer.size_bytes = buffer.size_bytes / tokens * size;
  }
}

}  // namespace propane::compiler
