#include "device/prediction.h"

#include <algorithm>
#include <map>

#include "compiler/summary.h"

namespace propane::device {
namespace {

using compiler::Space;
using compiler::View;

constexpr double kHostBytesPerMs = 60e6;
constexpr double kHostFlopsPerMs = 1.4e9;
constexpr double kCompileMsPerTask = 3.3;
constexpr double kCompiledBytesPerMs = 100e3;
// The norm reads a gradient. AdamW reads four floats and writes three, and two copies in fp16.
constexpr double kOptimizerBytes = 4 + 16 + 12 + 4;

double bytes_of(const View& view) {
  return static_cast<double>(view.rows * view.cols * static_cast<int64_t>(size_of(view.dtype)));
}

double host_bytes(const compiler::Schedule& schedule, const compiler::Step& step) {
  double bytes = 0;
  // A gradient is added to, so it is read as well.
  for (const View& view : schedule.views_of(step))
    bytes += bytes_of(view) * (view.space == Space::kGradients ? 2 : 1);
  // A lookup touches only a row of its table for each token.
  const auto* call = std::get_if<compiler::HostCall>(&step.work);
  if (call != nullptr && is<graph::Embedding>(call->op)) return 2 * bytes_of(call->out[0]);
  if (call != nullptr && is<graph::EmbeddingGrad>(call->op)) return 3 * bytes_of(call->in[1]);
  return bytes;
}

}  // namespace

double predict_adding_ms(const compiler::Schedule& schedule) {
  // Beside each half that it reads, it reads and writes a float.
  return 5 * static_cast<double>(summarize(schedule).gradient_bytes) / kHostBytesPerMs;
}

Prediction predict(const graph::Model& model, const compiler::Schedule& schedule) {
  Prediction made;
  const std::vector<target::Cost> costs = predict_programs(schedule);
  for (size_t i = 0; i < costs.size(); ++i) {
    made.compile_ms +=
        kCompileMsPerTask * costs[i].work.tasks +
        static_cast<double>(schedule.programs[i].files.weight_file_bytes()) / kCompiledBytesPerMs;
  }
  // Each side has a clock. The host waits for the calls that hold a surface which it touches.
  double host = 0, engine = 0;
  std::map<int, double> free_at;
  for (const compiler::Step& step : schedule.steps) {
    const auto* call = std::get_if<compiler::EngineCall>(&step.work);
    if (call != nullptr) {
      made.engine_ms += costs[call->program].predicted_ms;
      engine = std::max(engine, host) + costs[call->program].predicted_ms;
    }
    for (const View& view : schedule.views_of(step)) {
      if (view.space != Space::kSurface) continue;
      const compiler::SurfacePlan& surface = schedule.surfaces[view.index];
      if (!surface.has_slot()) continue;
      if (call != nullptr) free_at[surface.index] = engine;
      if (call == nullptr) host = std::max(host, free_at[surface.index]);
    }
    if (call != nullptr) continue;
    const double ms = host_bytes(schedule, step) / kHostBytesPerMs;
    made.host_ms += ms;
    host += ms;
  }
  // The engine has nothing to do during most of the host's matmuls.
  const double matmuls_ms = schedule.host_flops / kHostFlopsPerMs;
  made.host_ms += matmuls_ms;
  made.micro_batch_ms = std::max(host, engine) + matmuls_ms;
  if (schedule.trains()) {
    made.optimizer_ms =
        kOptimizerBytes * static_cast<double>(total_elements(model.parameters())) / kHostBytesPerMs;
  }
  return made;
}

}  // namespace propane::device
