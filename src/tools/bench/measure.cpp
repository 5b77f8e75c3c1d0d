#include "tools/bench/measure.h"

#include <algorithm>
#include <chrono>

#include "base/error.h"
#include "mil/parser.h"
#include "target/check.h"
#include "target/cost.h"
#include "tools/bench/runner.h"
#include "tools/stopwatch.h"

namespace propane::tools::bench {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr size_t kFewestRuns = 3;
constexpr int64_t kEmulatedTokens = 64;

std::vector<double> time_runs(Runner& runner, std::optional<int64_t> runs) {
  std::vector<double> times_ms;
  const Clock::time_point enough = Clock::now() + 500ms;
  while (runs ? std::ssize(times_ms) < *runs
              : times_ms.size() < kFewestRuns || Clock::now() < enough) {
    times_ms.push_back(ms_of([&] { runner.run(); }));
  }
  return times_ms;
}

Measurement run(Chain chain, const ChainData& data, const Subject& subject,
                std::optional<int64_t> runs) {
  if (subject.is_emulated()) {
    chain.height = 1;
    chain.width = std::min(chain.width, kEmulatedTokens);
    runs = runs.value_or(1);
  }
  const auto runner = subject.engine != nullptr ? engine_runner(chain, data, *subject.engine)
                                                : cpu_runner(chain, data, subject.precision);
  const auto check = [&] {
    const double error = runner->check(data);
    if (error <= chain.tolerance()) return error;
    throw DeviceError("its output is wrong by {:.3g}%, where rounding explains {:.3g}%",
                      100 * error, 100 * chain.tolerance());
  };
  runner->run();  // The first run is slow, as is an engine that has been idle.
  check();
  const std::vector<double> times_ms = time_runs(*runner, runs);
  return {.median_ms = median(times_ms),
          .best_ms = std::ranges::min(times_ms),
          .runs = std::ssize(times_ms),
          .tokens_run = chain.tokens(),
          .compile_ms = runner->compile_ms,
          .error = check(),
          .weight_bytes = runner->weight_bytes};
}

}  // namespace

JsonValue Measurement::json() const {
  return {{"failure", failure}, {"median_ms", median_ms},       {"best_ms", best_ms},
          {"runs", runs},       {"tokens_run", tokens_run},     {"compile_ms", compile_ms},
          {"error", error},     {"weight_bytes", weight_bytes}, {"predicted_ms", predicted_ms}};
}

Measurement Measurement::parse(const Json& json) {
  const Json compile = json["compile_ms"];
  return {.failure = json["failure"].string(),
          .median_ms = json["median_ms"].number(),
          .best_ms = json["best_ms"].number(),
          .runs = json["runs"].integer(),
          .tokens_run = json["tokens_run"].integer(),
          .compile_ms = compile.is_null() ? std::nullopt : std::optional(compile.number()),
          .error = json["error"].number(),
          .weight_bytes = json["weight_bytes"].number(),
          .predicted_ms = json["predicted_ms"].number()};
}

Measurement measure(const Chain& chain, const Subject& subject, std::optional<int64_t> runs) {
  try {
    const ChainData data(chain);
    const mil::Program whole = mil::parse(sketch_of(chain, data).text());
    if (subject.is_emulated()) {  // It is given only a part, which may break fewer rules.
      const std::vector<target::Finding> findings = target::check(whole, *subject.chip);
      if (const target::Finding* error = target::first_error(findings)) {
        return {.failure = target::describe(*error, "model.mil")};
      }
    }
    Measurement measurement = run(chain, data, subject, runs);
    measurement.predicted_ms = target::predict(whole, *subject.chip).predicted_ms;
    return measurement;
  } catch (const DeviceError& error) {
    return {.failure = error.what()};
  } catch (const Error& error) {
    return {.failure = error.what()};
  }
}

}  // namespace propane::tools::bench
