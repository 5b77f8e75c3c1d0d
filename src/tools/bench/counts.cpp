#include "tools/bench/counts.h"

#include <algorithm>

#include "compiler/summary.h"
#include "target/cost.h"

namespace propane::tools::bench {

using runtime::Activity;

ScheduleCounts::ScheduleCounts(const compiler::Schedule& schedule)
    : schedule_(schedule), micro_batches_(static_cast<double>(summarize(schedule).micro_batches)) {
  const std::vector<target::Cost> costs = predict_programs(schedule);
  for (const compiler::Step& step : schedule.steps) {
    const auto* call = std::get_if<compiler::EngineCall>(&step.work);
    if (call == nullptr) continue;
    calls_.push_back({schedule.programs[call->program].name, costs[call->program].predicted_ms});
    traffic_bytes_ += costs[call->program].bytes;
    for (const compiler::View& view : schedule.views_of(step)) {
      port_bytes_ += static_cast<double>(view.rows * view.stride * size_of(view.dtype));
    }
  }
}

double ScheduleCounts::flops() const {
  return micro_batches_ * (schedule_.engine_flops + schedule_.host_flops);
}

double ScheduleCounts::predicted_ms(std::optional<std::string_view> program) const {
  double ms = 0;
  for (const Call& call : calls_) {
    if (!program || call.program == *program) ms += call.predicted_ms;
  }
  return micro_batches_ * ms;
}

std::vector<Figure> ScheduleCounts::figures(
    const std::optional<engine::Emulator::Counters>& emulated, int64_t batches) const {
  std::vector<Figure> figures = {{"flops", "Matmul FLOPs", flops()}};
  if (calls_.empty()) return figures;
  const auto add = [&](const std::string& key, const std::string& heading, double value,
                       std::optional<double> counted = {}) {
    figures.push_back({key, heading, value});
    if (emulated && counted) {
      figures.push_back({"emulator_" + key, "  as the emulator counted",
                         *counted / static_cast<double>(batches)});
    }
  };
  const engine::Emulator::Counters seen = emulated.value_or(engine::Emulator::Counters{});
  const compiler::Summary summary = summarize(schedule_);
  const double engine_flops = micro_batches_ * schedule_.engine_flops;
  add("engine_flops", "Matmul FLOPs on the engine", engine_flops, seen.matmul_flops);
  add("engine_flop_share", "Share of them on the engine", summary.engine_flop_share);
  add("dispatches", "Dispatches", static_cast<double>(summary.dispatches),
      static_cast<double>(seen.dispatches));
  add("port_bytes", "Bytes into and out of programs", micro_batches_ * port_bytes_,
      static_cast<double>(seen.bytes_in + seen.bytes_out));
  add("engine_traffic_bytes", "Engine traffic, predicted, bytes", micro_batches_ * traffic_bytes_);
  add("host_copy_bytes", "Bytes copied by the host", static_cast<double>(summary.host_copy_bytes));
  add("gradient_bytes", "Bytes of gradients read back",
      static_cast<double>(summary.gradient_bytes));
  add("predicted_share_of_peak", "Engine's share of its peak, predicted",
      engine_flops / predicted_ms() / 1e9 / target::peak_tflops(*schedule_.decisions.chip));
  return figures;
}

ScheduleCounts::Overlap ScheduleCounts::overlap(std::span<const runtime::Span> spans) const {
  Overlap result;
  double& now = result.projected_ms;
  std::vector<double> ends;  // The calls that have been started end at these times.
  int64_t awaited = 0;
  for (const runtime::Span& span : spans) {
    if (span.activity == Activity::kWait) {
      now = std::max(now, ends.at(span.number));
      awaited = span.number + 1;
    } else if (span.activity != Activity::kEngine) {
      now += span.ms();
      if (awaited < std::ssize(ends)) result.free_ms += span.ms();
    }
    if (span.activity == Activity::kDispatch) {
      const double begin = ends.empty() ? now : std::max(now, ends.back());
      ends.push_back(begin + calls_.at(ends.size()).predicted_ms);
    }
  }
  return result;
}

}  // namespace propane::tools::bench
