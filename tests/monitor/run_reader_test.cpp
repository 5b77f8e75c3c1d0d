// Following a run's files from outside.
#include "monitor/run_reader.h"

#include <gtest/gtest.h>

#include <fstream>

#include "support/files.h"
#include "support/messages.h"
#include "train/run_folder.h"

namespace propane::monitor {
namespace {

using test::mentions;
using test::refuses;

TEST(Series, AMillionPointsKeepTheirSpikesAndTheirMean) {
  Series series;
  for (int64_t step = 1; step <= 1'000'000; ++step) {
    series.add(step, step == 333'333 ? 1e6 + 3 : step == 777'777 ? -5 : 2 + step % 2);
  }
  EXPECT_LE(series.stretches().size(), Series::kMaxStretches);
  EXPECT_EQ(series.whole().count, 1'000'000);
  EXPECT_NEAR(series.whole().mean, 3.5 - 8e-6, 1e-9);
  EXPECT_EQ(series.lowest().step, 777'777);
  const std::vector<Series::Stretch> few = series.thinned(50);
  EXPECT_LE(few.size(), 50);
  for (const Series::Stretch& s : few) {
    EXPECT_EQ(s.high, s.first_step <= 333'333 && 333'333 <= s.last_step ? 1e6 + 3 : 3);
  }
}

TEST(History, KeepsFewSamplesEvenlySpreadAndTheLatest) {
  History history;
  for (int step = 1; step <= 100; ++step) {
    history.add_line(fmt::format(R"({{"step": {0}, "sample": "{0}"}})", step));
    ASSERT_LE(history.samples.size(), History::kMaxSamples);
    ASSERT_EQ(history.samples.back().text, std::to_string(step));
  }
  ASSERT_EQ(history.samples.size(), 14);
  for (int i = 0; i < 13; ++i) EXPECT_EQ(history.samples[i].step, 1 + 8 * i);
}

TEST(History, TheTimeLeftCountsPausesButNotASuspension) {
  History history;
  for (int step = 1; step <= 10; ++step) {
    history.add_line(fmt::format(R"({{"step": {}, "step_ms": {}, "pause_ms": {}}})", step,
                                 step == 9 ? 60'100 : 100, step == 5 ? 500 : 0));
  }
  EXPECT_NEAR(*history.seconds_spent(), 61.5, 1e-9);
  EXPECT_NEAR(*history.seconds_left(110), 15, 1e-9);
}

class Reader : public testing::Test {
 protected:
  const RunView& poll() {
    reader_.catch_up();
    return reader_.view();
  }
  void append(std::string_view text) {
    std::ofstream(run_ / "metrics.jsonl", std::ios::app | std::ios::binary) << text;
  }

  test::Scratch scratch_;
  std::filesystem::path run_ = scratch_ / "run";
  RunReader reader_{run_};
};

TEST(History, PlotsTheValidationBeforeStepOneButDoesNotRankIt) {
  RunView run;
  run.history.add_line(R"({"step": 1, "loss": 3, "initial_val_loss": 1})");
  EXPECT_EQ(run.history.val_loss.last().step, 0);
  EXPECT_TRUE(run.as_json()["best"].is_null());
  run.history.add_line(R"({"step": 2, "loss": 3, "val_loss": 2})");
  EXPECT_EQ(run.history.val_loss.whole().low, 1);
  EXPECT_EQ(run.as_json()["best"]["step"], 2);
}

TEST_F(Reader, FollowsARunThroughItsWholeLife) {
  EXPECT_EQ(poll().info.state, train::RunState::kWaiting);
  EXPECT_TRUE(refuses([&] { reader_.require_run(); }, "run: does not exist"));
  const auto start = [&](std::optional<train::RunFolder>& folder, train::Existing existing,
                         int64_t step) {
    folder.emplace(run_, existing).begin({.step = step});
    folder->write_info({.model = "tiny", .steps = 9, .settings = {{"lr", "0.1"}}});
  };
  std::optional<train::RunFolder> folder;
  start(folder, train::Existing::kRefuse, 0);
  EXPECT_EQ(poll().info.state, train::RunState::kRunning);
  EXPECT_EQ(poll().info.settings.at("lr"), "0.1");
  for (int step = 1; step <= 3; ++step)
    folder->metrics().append({.step = step, .loss = 1.0 * step});
  append(R"({"step": 4, "loss": 0.)");
  EXPECT_EQ(poll().history.step, 3);
  append("25}\n{\"st");
  EXPECT_EQ(poll().history.loss.last().value, 0.25);
  folder.reset();
  EXPECT_EQ(poll().info.state, train::RunState::kKilled);
  EXPECT_TRUE(poll().problems.empty());

  // Between two polls, the log is cut back and grows past its old length.
  start(folder, train::Existing::kResume, 2);
  for (int step = 3; step <= 9; ++step) {
    folder->metrics().append(
        {.step = step, .loss = 5, .sample = train::Sample{"a", "val_loss}\n"}});
  }
  EXPECT_EQ(poll().history.loss.whole().count, 9);
  EXPECT_EQ(poll().history.loss.lowest().value, 1);
  folder->metrics().add_val_loss(9, 1.5);
  EXPECT_EQ(poll().history.val_loss.last().value, 1.5);
  EXPECT_EQ(poll().history.samples.back().text, "val_loss}\n");
  folder->write_info({.state = train::RunState::kFailed, .error = "why"});
  folder.reset();
  EXPECT_EQ(poll().info.state, train::RunState::kFailed);
  EXPECT_EQ(poll().info.error, "why");

  start(folder, train::Existing::kOverwrite, 0);
  EXPECT_TRUE(poll().history.empty());
  folder.reset();
  remove_all(run_);
  EXPECT_EQ(poll().info.state, train::RunState::kWaiting);
}

TEST_F(Reader, TakesWhatItCanFromALogThatOthersHaveWritten) {
  scratch_.write("run/metrics.jsonl",
                 "\xEF\xBB\xBF{\"step\": 0, \"loss\": 4}\r\n\r\n"
                 "not JSON\r"
                 "{\"step\": 2.0, \"loss\": null, \"lr\": 0.5, \"sample\": \"NaN \\\" inf\"}\n"
                 "{\"step\": 2, \"val_loss\": 3, \"grad_norm\": null, \"lr\": \"fast\"}\n"
                 "{\"step\": 2, \"loss\": NaN}\n"
                 "{\"step\": 1, \"loss\": 0}\n"
                 "{\"step\": 3, \"loss\": 2, \"tokens_per_s\": 1e308}");
  const RunView& run = poll();
  reader_.require_run();
  EXPECT_EQ(run.info.state, train::RunState::kUnknown);
  EXPECT_EQ(run.history.loss.whole().mean, 3);
  EXPECT_EQ(run.history.val_loss.last().step, 2);
  EXPECT_EQ(run.history.learning_rate.last().value, 0.5);
  EXPECT_TRUE(run.history.grad_norm.empty());
  EXPECT_EQ(run.history.samples.at(0).text, "NaN \" inf");
  ASSERT_EQ(run.problems.size(), 2);
  EXPECT_TRUE(mentions(run.problems[0], "left out 3 of 7 entries"));
  EXPECT_TRUE(mentions(run.problems[1], "not a finite number in 1 of"));

  append("\n{\"step\": 4,}");
  EXPECT_TRUE(mentions(poll().problems.at(1), "left out its last line"));
  scratch_.write("run/propane-run.json", "{");
  EXPECT_TRUE(mentions(poll().problems.at(0), "propane-run.json: is not valid JSON"));
  EXPECT_EQ(poll().history.step, 3);
  scratch_.write("run/metrics.jsonl", "step,loss\n1,2\n");
  poll();
  EXPECT_TRUE(refuses([&] { reader_.require_run(); }, "left out 2 of 2 entries"));
}

TEST_F(Reader, ReadsALongLogInPartsAndPastAnEndlessLine) {
  std::string log = std::string(5 << 20, 'x') + "\n";
  for (int step = 1; step <= 3000; ++step) {
    log += fmt::format("{{\"step\": {0}, \"loss\": {0}}}{1:1000}\n", step, "");
  }
  scratch_.write("run/metrics.jsonl", log);
  EXPECT_FALSE(reader_.poll());
  EXPECT_EQ(poll().history.loss.whole().count, 3000);
  EXPECT_NEAR(poll().history.loss.whole().mean, 1500.5, 1e-9);
}

}  // namespace
}  // namespace propane::monitor
