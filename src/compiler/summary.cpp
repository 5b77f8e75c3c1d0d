#include "compiler/summary.h"

#include <map>

namespace propane::compiler {

Summary summarize(const Schedule& schedule) {
  const Decisions& decisions = schedule.decisions;
  // Each batch of ragged rows takes its own number of micro-batches, so one stands for all.
  const int64_t times =
      decisions.request.ragged ? 1 : ceil_div(decisions.request.rows, decisions.micro_batch.rows);
  Summary summary{times, std::vector<int64_t>(schedule.programs.size())};
  for (const Step& step : schedule.steps) {
    if (const auto* call = std::get_if<EngineCall>(&step.work)) {
      summary.calls[call->program] += times;
      summary.dispatches += times;
    } else if (const auto* copy = std::get_if<Copy>(&step.work)) {
      (copy->to.space == Space::kGradients ? summary.gradient_bytes : summary.host_copy_bytes) +=
          times * 2 * copy->to.rows * copy->to.cols;
    }
  }
  if (schedule.engine_flops > 0) {
    summary.engine_flop_share =
        schedule.engine_flops / (schedule.engine_flops + schedule.host_flops);
  }
  std::map<int, uint64_t> slots;
  for (const SurfacePlan& surface : schedule.surfaces) {
    if (surface.has_slot()) slots[surface.index] = surface.size_bytes();
  }
  summary.scratch_bytes = schedule.arena_bytes;
  for (const auto& [slot, size_bytes] : slots) summary.scratch_bytes += size_bytes;
  for (const WorkingCopy& copy : schedule.copies) summary.copy_bytes += copy.size_bytes();
  for (const auto& [name, files] : schedule.programs) {
    summary.baked_bytes += files.weight_file_bytes() - files.weights.size();
  }
  return summary;
}

std::vector<target::Cost> predict_programs(const Schedule& schedule) {
  std::vector<target::Cost> costs;
  costs.reserve(schedule.programs.size());
  for (const auto& [name, files] : schedule.programs) {
    costs.push_back(target::predict(*files.tree, *schedule.decisions.chip, name));
  }
  return costs;
}

double predict_ms(const Schedule& schedule) {
  const Summary summary = summarize(schedule);
  const std::vector<target::Cost> costs = predict_programs(schedule);
  double total = 0;
  for (size_t i = 0; i < costs.size(); ++i) {
    total += static_cast<double>(summary.calls[i]) * costs[i].predicted_ms;
  }
  return total;
}

}  // namespace propane::compiler
