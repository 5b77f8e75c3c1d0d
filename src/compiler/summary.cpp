#include "compiler/summary.h"

#include "mil/parser.h"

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

std::vector<target::Cost> predict_programs(const Schedule& schedule, const target::Chip& chip) {
  std::vector<target::Cost> costs;
  costs.reserve(schedule.programs.size());
  for (const Program& program : schedule.programs) {
    costs.push_back(target::predict(mil::parse(program.files.text, program.name), chip));
  }
  return costs;
}

double predict_ms(const Schedule& schedule, const target::Chip& chip) {
  const Summary summary = summarize(schedule, schedule.pass.rows);
  const std::vector<target::Cost> costs = predict_programs(schedule, chip);
  double total = 0;
  for (size_t i = 0; i < costs.size(); ++i) {
    total += static_cast<double>(summary.calls[i]) * costs[i].predicted_ms;
  }
  return total;
}

}  // namespace propane::compiler
