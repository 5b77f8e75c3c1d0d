#include "runtime/timeline.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "base/json.h"
#include "compiler/summary.h"
#include "model/decoder.h"
#include "runtime/trace_file.h"
#include "support/files.h"
#include "support/job.h"
#include "train/optimizer.h"

namespace propane::runtime {
namespace {

using compiler::Plan;

class TimedStep : public testing::TestWithParam<Plan> {
 protected:
  TimedStep() {
    session.timeline().listen(
        [&](std::span<const Span> more) { spans.insert(spans.end(), more.begin(), more.end()); });
    TensorSet first(job.model.parameters()), second(job.model.parameters());
    session.begin_step(session.initial_loss_scale());
    session.accumulate(job.batch());
    session.accumulate(job.batch());
    train::apply({.step = 7, .learning_rate = 1e-3F}, session.finish_step().norm, session, first,
                 second);
  }

  [[nodiscard]] std::vector<Span> all(std::initializer_list<Activity> wanted) const {
    std::vector<Span> found;
    std::ranges::copy_if(spans, std::back_inserter(found), [&](const Span& span) {
      return std::ranges::count(wanted, span.activity) > 0;
    });
    return found;
  }
  [[nodiscard]] double total(std::initializer_list<Activity> wanted) const {
    double ms = 0;
    for (const Span& span : all(wanted)) ms += span.ms();
    return ms;
  }

  Job job{model::build_decoder(awkward_config()), 2, 40};
  compiler::Decisions options = job.options(GetParam());
  std::unique_ptr<engine::Emulator> engine =
      engine::make_emulator(*options.chip, engine::Numerics::kWide);
  Session session = job.open(options, engine.get());
  std::vector<Span> spans;
};

TEST_P(TimedStep, TotalsAreThoseOfTheSpans) {
  using enum Activity;
  const Times times = session.timeline().times();
  EXPECT_GT(times.host_ms, 0);
  EXPECT_GT(times.optimizer_ms, 0);
  EXPECT_EQ(times.engine_ms > 0, GetParam() != Plan::kHost);
  EXPECT_NEAR(times.host_ms, total({kHost, kDispatch}), 1e-6);
  EXPECT_NEAR(times.wait_ms, total({kWait}), 1e-6);
  EXPECT_NEAR(times.optimizer_ms, total({kOptimizer}), 1e-6);
  EXPECT_NEAR(times.engine_ms, total({kEngine}), 1e-6);

  double overlap_ms = 0;
  for (const Span& call : all({kEngine})) {
    for (Span both : all({kHost, kDispatch})) {
      both.begin = std::max(both.begin, call.begin);
      both.end = std::min(both.end, call.end);
      overlap_ms += std::max(0.0, both.ms());
    }
  }
  EXPECT_NEAR(times.overlap_ms, overlap_ms, 1e-6);

  std::map<std::string_view, double> by_name;
  for (const Span& span : spans) by_name[span.name] += span.ms();
  EXPECT_GT(by_name["embedding"], 0);
  for (const Kind& kind : session.timeline().kinds()) {
    EXPECT_NEAR(kind.ms, by_name[kind.name], 1e-6) << kind.name;
  }
}

TEST_P(TimedStep, SpansKeepTheirOrder) {
  using enum Activity;
  const Span step = spans.back();
  ASSERT_EQ(step.activity, kStep);
  EXPECT_EQ(step.number, 7);
  auto free_from = step.begin;
  for (const Span& span : all({kHost, kDispatch, kWait, kOptimizer})) {
    EXPECT_LE(free_from, span.begin) << span.name;
    free_from = span.end;
  }
  EXPECT_LE(free_from, step.end);

  const std::vector<Span> calls = all({kEngine}), dispatches = all({kDispatch});
  ASSERT_EQ(std::ssize(calls), engine->counters().dispatches);
  ASSERT_EQ(std::ssize(calls), 2 * compiler::summarize(session.schedule()).dispatches);
  ASSERT_EQ(calls.size(), dispatches.size());
  for (size_t i = 0; i < calls.size(); ++i) EXPECT_LE(dispatches[i].begin, calls[i].begin);
  if (calls.empty()) return;
  EXPECT_EQ(all({kWait}).back().number, calls.back().number);
  EXPECT_LE(calls.back().end, all({kWait}).back().end);
}

INSTANTIATE_TEST_SUITE_P(Plans, TimedStep,
                         testing::Values(Plan::kHost, Plan::kFused, Plan::kClassic));

TEST(TraceFile, EndsAtItsLimitAndStaysWhole) {
  const test::Scratch scratch;
  std::vector<std::string> notices;
  TraceFile file(
      scratch / "t.json", "cpu", "", [&](const std::string& text) { notices.push_back(text); },
      2000);
  const auto start = Span::Clock::now();
  const std::chrono::microseconds length(1500);
  for (int64_t step = 1; step <= 100; ++step) {
    const Span span{Activity::kStep, "step", start + step * length, start + (step + 1) * length,
                    step};
    file.add({&span, 1});
  }
  const std::string text = test::read(scratch / "t.json");
  EXPECT_LE(text.size(), 2000);
  EXPECT_GT(text.size(), 1800);
  const Json last = Json::parse(text, "the trace", "")["traceEvents"].items().back();
  EXPECT_EQ(last["dur"].number(), 1500);
  ASSERT_EQ(notices.size(), 1);
  EXPECT_TRUE(notices[0].find(fmt::format("after step {};", last["args"]["step"].integer())) !=
              std::string::npos)
      << notices[0];
}

}  // namespace
}  // namespace propane::runtime
