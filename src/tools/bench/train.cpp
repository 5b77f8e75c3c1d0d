#include "tools/bench/train.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "base/rng.h"
#include "text/private_paths.h"
#include "tools/bench/counts.h"
#include "tools/bench/sweeps.h"

namespace propane::tools::bench {
namespace {

using runtime::Activity;
using runtime::Session;
using Source = Figure::Source;

constexpr int64_t kRuns = 10;
// bf16 and fp16 stay well under both; a wrong op, binding or stride lands far above.
constexpr double kLossTolerance = 0.02;
constexpr double kGradientTolerance = 0.1;

void require_close(std::string_view what, double error, double tolerance) {
  if (error <= tolerance) return;
  throw DeviceError("its {} is off by {:.3g} from the host's in fp32, where rounding explains {}",
                    what, error, tolerance);
}

double relative_distance(std::span<const float> got, std::span<const float> want) {
  double off = 0, length = 0;
  for (size_t i = 0; i < want.size(); ++i) {
    const double gap = double{got[i]} - want[i];
    off += gap * gap;
    length += double{want[i]} * want[i];
  }
  return off == 0 ? 0 : std::sqrt(off / length);
}

// Each run's times, by name.
class Samples {
 public:
  explicit Samples(runtime::Timeline& timeline) : timeline_(timeline) {}

  template <class Run>
  void take(const Run& run) {
    const runtime::Times before = timeline_.times();
    const std::vector<runtime::Kind> kinds(timeline_.kinds().begin(), timeline_.kinds().end());
    const auto start = runtime::Span::Clock::now();
    run();
    add("step", runtime::Span{.begin = start, .end = runtime::Span::Clock::now()}.ms());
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
Samples time_host_alone(Session& session, const ScheduleCounts& counts, int64_t runs) {
  Samples samples(session.timeline());
  const auto sum = std::make_shared<ScheduleCounts::Overlap>();
  session.timeline().listen([sum, &counts](std::span<const runtime::Span> spans) {
    const ScheduleCounts::Overlap pass = counts.overlap(spans);
    sum->free_ms += pass.free_ms;
    sum->projected_ms += pass.projected_ms;
  });
  for (int64_t run = 0; run < runs; ++run) {
    *sum = {};
    samples.take([&] { session.replay_host_work(); });
    samples.add("overlappable", sum->free_ms);
    samples.add("projected", sum->projected_ms);
  }
  session.timeline().listen({});
  return samples;
}

// The engine's programs, the host's ops and the optimizer's sweeps, each the longest first.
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

TrainBench::TrainBench(const graph::Model& model, runtime::TensorSet& weights, int64_t vocabulary,
                       compiler::Options options, const runtime::ReadFrozen& read_frozen)
    : parameters_(model.parameters()), rows_(options.rows) {
  Rng rng(1);
  for (int64_t i = 0; i < options.rows * options.seq; ++i) {
    tokens_.push_back(static_cast<int32_t>(rng.below(vocabulary)));
    targets_.push_back(static_cast<int32_t>(rng.below(vocabulary)));
  }
  options.rows = 1;  // The least memory.
  Session host(model, weights, options, nullptr, read_frozen);
  host.begin_step(1);
  loss_ = host.accumulate(batch()).mean();
  norm_ = host.finish_step().norm;
  gradients_ = host.gradients();
}

float TrainBench::check_gradient(Session& session, Report& report) {
  for (int shift = 0; shift <= 16; shift += 2) {
    const float scale = std::ldexp(session.initial_loss_scale(), -shift);
    session.begin_step(scale);
    const double loss_error = std::abs(session.accumulate(batch()).mean() - loss_);
    if (session.finish_step().overflowed()) continue;
    const double error = relative_distance(session.gradients().all(), gradients_->all());
    gradients_.reset();
    require_close("loss", loss_error, kLossTolerance);
    require_close("gradient", error, kGradientTolerance);
    report.figures = {{"loss_error", "", loss_error},
                      {"gradient_error", "Gradient's distance from fp32", error}};
    return scale;
  }
  throw DeviceError("its gradient overflows at every loss scale");
}

void TrainBench::measure(Session& session, const TrainBenchOptions& options, Report& report) {
  const Subject& subject = report.subject;
  const float loss_scale = check_gradient(session, report);
  // At a rate of 0 the update does all its work, and every step must give the same answer.
  runtime::Update update{.weight_decay = 0.1F, .clip = 1};
  runtime::TensorSet first_moments(parameters_), second_moments(parameters_);
  session.apply(update, first_moments, second_moments);

  const int64_t runs = options.runs.value_or(subject.is_emulated() ? 1 : kRuns);
  const auto counted_before = counters_of(subject);
  Samples steps(session.timeline());
  for (int64_t run = 0; run < runs; ++run) {
    steps.take([&] {
      session.begin_step(loss_scale);
      require_close("loss", std::abs(session.accumulate(batch()).mean() - loss_), kLossTolerance);
      const double gap = std::abs(session.finish_step().norm - norm_);
      require_close("gradient's norm", gap == 0 ? 0 : gap / norm_, kGradientTolerance);
      ++update.step;
      session.apply(update, first_moments, second_moments);
    });
  }
  report.workload["runs"] = runs;

  const ScheduleCounts counts(session.schedule(), rows_, *subject.chip);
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
    alone.emplace(time_host_alone(session, counts, options.runs.value_or(kRuns)));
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
  add_rates(counts.flops(), static_cast<double>(tokens_.size()), steps, options.small, report);
}

Report TrainBench::run(Session& session, const Subject& subject, const TrainBenchOptions& options) {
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
