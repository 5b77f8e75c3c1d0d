// `train --trace`, from the outside.
#include <gmock/gmock.h>

#include <chrono>
#include <thread>

#include "model/config_json.h"
#include "support/messages.h"
#include "support/metrics.h"
#include "support/program.h"
#include "support/small_model.h"

namespace propane::cli {
namespace {

using namespace std::chrono_literals;
using test::mentions;
using testing::ElementsAre;

class Trace : public testing::Test {
 protected:
  Trace() {
    scratch_.write("data/story.txt", std::string(500, 'a') + std::string(500, 'b'));
    scratch_.write("small.json", model::print_config(test::small_config()));
  }

  static std::string train(const std::string& flags) {
    return "train --model small.json --data data --out run --device cpu --threads 1 --seq-len 16 "
           "--batch-size 2 --steps 3 " +
           flags;
  }
  test::Exit run(const std::string& flags, std::optional<rlim_t> file_size_limit = {}) {
    return test::Process(scratch_.path(), train(flags), {.file_size_limit = file_size_limit})
        .wait();
  }
  [[nodiscard]] std::vector<Json> events(const char* file, const char* name) const {
    std::vector<Json> all =
        Json::parse(test::read(scratch_ / file), file, "")["traceEvents"].items();
    std::erase_if(all, [&](const Json& event) { return event["name"].string() != name; });
    return all;
  }
  [[nodiscard]] std::vector<std::string> tracks(const char* file) const {
    std::vector<std::string> names;
    for (const Json& event : events(file, "thread_name")) {
      names.push_back(event["args"]["name"].string());
    }
    return names;
  }

  test::Scratch scratch_;
};

TEST_F(Trace, HasATrackForTheHostAndOneForTheEmulator) {
  ASSERT_EQ(run("--device emu --val-fraction 0 --trace run/t.json").status, 0);
  EXPECT_THAT(tracks("run/t.json"), ElementsAre("host", "emulator"));
  const std::vector<Json> calls = events("run/t.json", "layer_forward");
  EXPECT_EQ(std::ssize(calls), 3 * test::small_config().layers);
  EXPECT_EQ(calls.at(0)["tid"].integer(), 2);
  const std::vector<Json> steps = events("run/t.json", "step");
  ASSERT_EQ(steps.size(), 3);
  const Json update = events("run/t.json", "adamw").at(2);
  EXPECT_EQ(update["tid"].integer(), 1);
  EXPECT_GT(update["ts"].number(), steps[2]["ts"].number());
  EXPECT_LE(update["ts"].number() + update["dur"].number(),
            steps[2]["ts"].number() + steps[2]["dur"].number());

  ASSERT_EQ(run("--resume --steps 4 --val-fraction 0 --trace run/t.json").status, 0);
  EXPECT_THAT(tracks("run/t.json"), ElementsAre("host"));
  EXPECT_EQ(events("run/t.json", "step").at(0)["args"]["step"].integer(), 4);
}

TEST_F(Trace, IsWholeAfterASignal) {
  test::Process process(scratch_.path(), train("--steps 1000000000 --trace t.json"));
  const std::filesystem::path log = scratch_ / "run/metrics.jsonl";
  while (process.running() && (!exists(log) || file_size(log) < 500)) {
    std::this_thread::sleep_for(200us);
  }
  process.send(SIGINT);
  ASSERT_EQ(process.wait().status, 130);
  EXPECT_EQ(events("t.json", "step").size(), test::read_metrics(scratch_ / "run").size());
}

TEST_F(Trace, AFullDiskEndsTheTraceAndNotTheRun) {
  const test::Exit exit = run("--steps 300 --trace t.json", 600'000);
  EXPECT_EQ(exit.status, 0) << exit.err;
  EXPECT_TRUE(
      mentions(exit.err, fmt::format("ends after step {};", events("t.json", "step").size())));
}

TEST_F(Trace, APathThatWouldFailOrDoHarmIsRefusedBeforeAnythingIsWritten) {
  const auto before = test::snapshot(scratch_.path());
  for (const std::string path :
       {"nowhere/t.json", "small.json/t.json", "small.json", "data", "data/t.txt", "run", "new/",
        "run/metrics.jsonl", "run/checkpoint/t.json", "run/config.json.tmp"}) {
    const test::Exit exit = run("--trace " + path);
    EXPECT_EQ(exit.status, 2) << path;
    EXPECT_TRUE(mentions(exit.err, fmt::format("--trace {}: ", path)));
    EXPECT_EQ(test::snapshot(scratch_.path()), before) << path;
  }
}

}  // namespace
}  // namespace propane::cli
