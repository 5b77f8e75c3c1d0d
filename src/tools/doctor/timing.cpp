// The doctor's timings: of one small program, and of whole layers beside the cost model.
#include <algorithm>

#include "base/error.h"
#include "base/rng.h"
#include "commands/cost_text.h"
#include "engine/arrays.h"
#include "runtime/weight_file.h"
#include "target/cost.h"
#include "tools/doctor/parts.h"
#include "tools/doctor/workloads.h"
#include "tools/stopwatch.h"

namespace propane::tools {
namespace {

// Repeats `action` up to `most` times, or for half a second. The first time only warms up, unless
// it is the only one.
Outcome median_time(size_t most, const std::function<void()>& action) {
  constexpr double kBudgetMs = 500;
  std::vector<double> times_ms;
  for (double spent_ms = 0; times_ms.size() <= most && spent_ms < kBudgetMs;) {
    spent_ms += times_ms.emplace_back(ms_of(action));
  }
  if (times_ms.size() > 1) times_ms.erase(times_ms.begin());
  std::ranges::sort(times_ms);
  const double median_ms = times_ms[times_ms.size() / 2];
  const char* device = engine::stand_in_path() != nullptr ? " on the stand-in" : "";
  return {
      .detail = fmt::format("{:.3f} ms{}, the median of {}", median_ms, device, times_ms.size()),
      .data = {{"median_ms", median_ms}, {"count", times_ms.size()}}};
}

// Zeros would flatter the engine, which can skip them.
Outcome time_runs(engine::Engine& driver, engine::Program& program, size_t most) {
  Rng rng(1);
  engine::Arrays inputs;
  for (const auto& [name, type] : program.inputs()) {
    inputs[name].resize(type.shape.elements());
    for (float& value : inputs[name]) value = static_cast<float>(rng.uniform() - 0.5);
  }
  engine::BoundProgram bound(driver, program, inputs);
  return median_time(most, [&] { bound.run(); });
}

Outcome time_compile(const EngineUnderTest& tested) {
  const auto driver = tested.driver();
  std::vector<std::unique_ptr<engine::Program>> programs;
  return median_time(5, [&] {
    programs.push_back(
        driver->compile(scaling_program(static_cast<float>(programs.size() + 2)), {}));
  });
}

Outcome time_dispatch(const EngineUnderTest& tested) {
  const auto driver = tested.driver();
  return time_runs(*driver, *driver->compile(scaling_program(2), {}), 201);
}

// The text goes in the report, so that any later cost model can be fitted to it.
Outcome time_program(const compiler::ProgramFiles& files, RandomModel& model,
                     const EngineUnderTest& tested) {
  const auto driver = tested.driver();
  const std::vector<std::byte> weights = runtime::make_weight_file(files, model.weights());
  std::unique_ptr<engine::Program> program;
  const double compile_ms = ms_of([&] { program = driver->compile(files.text, weights); });
  Outcome outcome = time_runs(*driver, *program, 21);
  const target::Cost cost = target::predict(*files.tree, *tested.chip);
  outcome.detail += fmt::format("; predicted {:.3f} ms", cost.predicted_ms);
  outcome.data.update(commands::json_of(cost));
  outcome.data.update({{"compile_ms", compile_ms}, {"text", files.text}});
  return outcome;
}

}  // namespace

std::vector<Check> dispatch_checks(const Scope& /*scope*/) {
  return {{"compile", time_compile}, {"run", time_dispatch}};
}

std::vector<Check> layer_checks(const Scope& scope) {
  std::vector<Check> checks;
  for (const Workload& workload : timed_workloads()) {
    const auto model = std::make_shared<RandomModel>(workload);
    for (const compiler::EngineProgram& program : model->programs(*scope.chip)) {
      checks.push_back({fmt::format("{}: {}", workload.name, program.name),
                        [model, files = program.files](const EngineUnderTest& tested) {
                          return time_program(files, *model, tested);
                        }});
    }
  }
  return checks;
}

}  // namespace propane::tools
