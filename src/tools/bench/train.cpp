#include "tools/bench/train.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "base/error.h"
#include "text/private_paths.h"
#include "tools/bench/counts.h"
#include "tools/bench/sweeps.h"
#include "tools/stopwatch.h"
#include "train/optimizer.h"

namespace propane::tools::bench {
namespace {

using runtime::Activity;
using runtime::Session;
using Source = Figure::Source;

constexpr int64_t kRuns = 10;
// bf16 and fp16 stay well under these; a wrong op, binding or stride lands far above.
constexpr double kLossTolerance = 0.02;
constexpr double kTokenLossTolerance = 0.5;
constexpr double kGradientTolerance = 0.1;

void require_close(std::string_view what, double error, double tolerance) {
  if (error <= tolerance) return;
  throw DeviceError("its {} is off by {:.3g} from the host's in fp32, where rounding explains {}",
                    what, error, tolerance);
}

// Collects each run's times, by name.
class Samples {
 public:
  explicit Samples(runtime::Timeline& timeline) : timeline_(timeline) {}

  template <class Run>
  void take(const Run& run) {
    const runtime::Times before = timeline_.times();
    const std::vector<runtime::Kind> kinds(timeline_.kinds().begin(), timeline_.kinds().end());
    add("step", ms_of(run));
    const runtime::Times times = timeline_.times() - before;
    add("pass", times.host_ms + times.wait_ms);
    add("engine", times.engine_ms);
    add("host", times.host_ms);
    add("host_overlapped", times.overlap_ms);
    add("wait", times.wait_ms);
    add("optimizer", times.optimizer_ms);
    for (size_t i = 0; i < kinds.size(); ++i) {
      add(name_of(kinds[i]), timeline_.kinds()[i].ms - kinds[i].ms);
    }
  }

  void add(const std::string& name, double ms) { ms_[name].push_back(ms); }
  double operator[](const std::string& name) const { return median(ms_.at(name)); }

  static std::string name_of(const runtime::Kind& kind) {
    const char* group = kind.activity == Activity::kEngine      ? "engine"
                        : kind.activity == Activity::kOptimizer ? "optimizer"
                                                                : "host";
    return fmt::format("{}/{}", group, kind.name);
  }

 private:
  runtime::Timeline& timeline_;
  std::map<std::string, std::vector<double>> ms_;
};

// With no engine running, nothing competes for the cores.
Samples time_host_alone(Session& session, const runtime::Batch& batch, const ScheduleCounts& counts,
                        int64_t runs) {
  Samples samples(session.timeline());
  const auto sum = std::make_shared<ScheduleCounts::Overlap>();
  session.timeline().listen([sum, &counts](std::span<const runtime::Span> spans) {
    const ScheduleCounts::Overlap overlap = counts.overlap(spans);
    sum->free_ms += overlap.free_ms;
    sum->projected_ms += overlap.projected_ms;
  });
  for (int64_t run = 0; run < runs; ++run) {
    *sum = {};
    samples.take([&] { session.replay_host_work(batch); });
    samples.add("overlappable", sum->free_ms);
    samples.add("projected", sum->projected_ms);
  }
  session.timeline().listen({});
  return samples;
}

// Lists the engine's programs, the host's ops and the optimizer's sweeps, each the longest first.
std::vector<Row> rows_by_kind(std::span<const runtime::Kind> kinds, const Samples& steps,
                              const Samples& alone, const ScheduleCounts& counts) {
  std::vector<Row> rows;
  for (const runtime::Kind& kind : kinds) {
    if (kind.activity == Activity::kWait) continue;
    Row& row = rows.emplace_back(Row{.name = Samples::name_of(kind)});
    row.host_only = kind.activity != Activity::kEngine;
    row.ms = (row.host_only && kind.activity != Activity::kOptimizer ? alone : steps)[row.name];
    if (!row.host_only) row.predicted_ms = counts.predicted_ms(kind.name);
  }
  std::ranges::sort(rows, {}, [](const Row& row) { return std::pair(row.name[0], -*row.ms); });
  return rows;
}

void add_rates(double flops, double tokens, const Samples& steps, bool small, Report& report) {
  std::optional<double> peak;
  try {
    if (!report.subject.is_emulated()) peak = measure_peak_tflops(report.subject, small);
  } catch (const DeviceError& error) {
    report.rows.push_back({.name = "peak", .failure = text::without_private_paths(error.what())});
  }
  const double tflops = flops / steps["step"] / 1e9;
  report.figures.insert(
      report.figures.begin(),
      {{"tokens_per_s", "Tokens a second", 1000 * tokens / steps["step"], Source::kClock},
       {"tflops", "TFLOP/s over the step", tflops, Source::kClock},
       {"peak_tflops", "Peak TFLOP/s, measured", peak, Source::kClock},
       {"share_of_peak", "Share of peak", peak ? std::optional(tflops / *peak) : std::nullopt,
        Source::kClock}});
  for (Row& row : report.rows) {
    if (!row.ms) continue;
    row.figures = {{"percent_of_step", "% of step", 100 * *row.ms / steps["step"], Source::kClock}};
  }
}

std::optional<engine::Emulator::Counters> counters_of(
    const Subject& subject, const std::optional<engine::Emulator::Counters>& since = {}) {
  const auto* emulator = dynamic_cast<const engine::Emulator*>(subject.engine);
  if (emulator == nullptr) return std::nullopt;
  engine::Emulator::Counters now = emulator->counters();
  if (since) {
    now.dispatches -= since->dispatches;
    now.matmul_flops -= since->matmul_flops;
    now.bytes_in -= since->bytes_in;
    now.bytes_out -= since->bytes_out;
  }
  return now;
}

}  // namespace

TrainBench::TrainBench(runtime::WeightStore& weights, const compiler::Request& request)
    : check_(weights, request,
             device::Sample::random(weights.model().vocabulary(), request.rows, request.seq),
             {kTokenLossTolerance, kGradientTolerance, device::Tolerance::kTogether}) {}

void TrainBench::measure(Session& session, const TrainBenchOptions& options, Report& report) const {
  const Subject& subject = report.subject;
  const device::Verdict verdict = check_.judge(session);
  if (!verdict.passed()) throw DeviceError("{}", verdict.cause);
  const runtime::Batch batch = check_.sample().batch();
  const std::vector<float>& losses = check_.losses();
  const double loss =
      std::accumulate(losses.begin(), losses.end(), 0.0) / static_cast<double>(losses.size());
  const float loss_scale = session.loss_scale();
  const double norm = session.finish_step().norm;
  double loss_error = 0;

  // At a rate of 0 the update does all its work, and every step must give the same answer.
  train::Update update{.weight_decay = 0.1F, .clip = 1};
  const std::vector<graph::Parameter>& parameters = session.weights().model().parameters();
  runtime::TensorSet first_moments(parameters), second_moments(parameters);
  train::apply(update, norm, session, first_moments, second_moments);
  const int64_t runs = options.runs.value_or(subject.is_emulated() ? 1 : kRuns);
  const auto counted_before = counters_of(subject);
  Samples steps(session.timeline());
  for (int64_t run = 0; run < runs; ++run) {
    steps.take([&] {
      session.begin_step(loss_scale);
      loss_error = std::abs(session.accumulate(batch).mean() - loss);
      require_close("loss", loss_error, kLossTolerance);
      const double gap = std::abs(session.finish_step().norm - norm);
      require_close("gradient's norm", gap == 0 ? 0 : gap / norm, kGradientTolerance);
      ++update.step;
      train::apply(update, norm, session, first_moments, second_moments);
    });
  }
  report.workload["runs"] = runs;
  report.figures = {{"loss_error", "", loss_error},
                    {"gradient_error", "Gradient's distance from fp32", verdict.relative_error}};

  const ScheduleCounts counts(session.schedule());
  for (Figure& figure : counts.figures(counters_of(subject, counted_before), runs)) {
    report.figures.push_back(std::move(figure));
  }
  const auto phase = [&](const char* name) { return Row{.name = name, .ms = steps[name]}; };
  const auto on_host = [](const char* name, double ms) {
    return Row{.name = name, .ms = ms, .host_only = true};
  };
  report.rows = {phase("step"), phase("pass"), on_host("optimizer", steps["optimizer"])};
  std::optional<Samples> alone;
  if (subject.engine == nullptr) {
    report.rows.push_back({.name = "engine", .predicted_ms = options.predicted_engine_ms});
  } else {
    alone.emplace(time_host_alone(session, batch, counts, options.runs.value_or(kRuns)));
    report.rows.insert(
        report.rows.end(),
        {{.name = "engine", .ms = steps["engine"], .predicted_ms = counts.predicted_ms()},
         phase("host"),
         phase("host_overlapped"),
         phase("wait"),
         on_host("host_alone", (*alone)["host"]),
         on_host("host_alone_overlappable", (*alone)["overlappable"])});
    report.figures.push_back({"projected_pass_ms",
                              "Pass with this host and the predicted engine, ms",
                              (*alone)["projected"]});
  }
  for (Row& row : rows_by_kind(session.timeline().kinds(), steps, alone ? *alone : steps, counts)) {
    report.rows.push_back(std::move(row));
  }
  add_rates(counts.flops(), static_cast<double>(batch.tokens.size()), steps, options.small, report);
}

Report TrainBench::run(Session& session, const Subject& subject,
                       const TrainBenchOptions& options) const {
  Report report{.name = "train", .subject = subject};
  try {
    measure(session, options, report);
  } catch (const DeviceError& error) {
    report.rows = {{.name = "step", .failure = text::without_private_paths(error.what())}};
    report.figures.clear();
  }
  return report;
}

}  // namespace propane::tools::bench
