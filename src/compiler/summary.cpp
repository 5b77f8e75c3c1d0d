#include "compiler/summary.h"

namespace propane::compiler {

Summary summarize(const Schedule& schedule, int64_t batch_rows) {
  Summary summary{ceil_div(batch_rows, schedule.pass.rows)};
  summary.calls.resize(schedule.programs.size());
  for (const Step& step : schedule.steps) {
    if (const auto* call = std::get_if<EngineCall>(&step)) {
      summary.calls[call->program] += summary.passes;
      summary.dispatches += summary.passes;
    } else if (const auto* copy = std::get_if<Copy>(&step)) {
      (copy->to.space == Space::kGradients ? summary.gradient_bytes : summary.host_copy_bytes) +=
          summary.passes * 2 * copy->to.rows * copy->to.cols;
    }
  }
  if (schedule.engine_flops > 0) {
    summary.engine_flop_share =
        schedule.engine_flops / (schedule.engine_flops + schedule.host_flops);
  }
  return summary;
}

}  // namespace propane::compiler
