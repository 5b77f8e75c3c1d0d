// A folder with a story and a small model, for tests of the program that train.
#pragma once

#include <gtest/gtest.h>

#include <chrono>
#include <thread>

#include "model/config_json.h"
#include "support/messages.h"
#include "support/metrics.h"
#include "support/program.h"
#include "support/small_model.h"

namespace propane::cli {

using namespace std::chrono_literals;
using test::mentions;
using test::snapshot;

class Training : public testing::Test {
 protected:
  Training() {
    std::string text;
    for (int i = 0; i < 40; ++i) text += fmt::format("line {} of the story\n", i * i);
    scratch_.write("story.txt", text);
    scratch_.write("small.json", model::print_config(test::small_config()));
  }

  // Of two values of one flag, the last holds.
  static std::string train(const std::string& flags) {
    return "train --model small.json --data story.txt --device cpu --threads 1 --seq-len 16 "
           "--batch-size 2 --lr 0.01 " +
           flags;
  }

  test::Exit run(const std::string& arguments, int status = 0) {
    test::Exit exit = test::Process(scratch_.path(), arguments).wait();
    EXPECT_EQ(exit.status, status) << arguments << '\n' << exit.err;
    return exit;
  }

  Json json(const std::string& arguments) {
    return Json::parse(run(arguments + " --json").out, arguments, "");
  }

  void wait_for_log(test::Process& process, const char* out, uintmax_t bytes) {
    const std::filesystem::path log = scratch_ / out / "metrics.jsonl";
    while (process.running() && (!exists(log) || file_size(log) <= bytes)) {
      std::this_thread::sleep_for(200us);
    }
  }

  void expect_same_run(const char* a, const char* b) {
    EXPECT_EQ(test::timeless_metrics(scratch_ / a), test::timeless_metrics(scratch_ / b));
    auto files = snapshot(scratch_ / a);
    auto others = snapshot(scratch_ / b);
    for (const char* name : {"metrics.jsonl", "propane-run.json"}) files[name] = others[name];
    for (const auto& [name, contents] : files) {
      EXPECT_TRUE(others.contains(name) && contents == others[name]) << name;
    }
    EXPECT_EQ(files.size(), others.size());
  }

  void expect_kills_to_change_nothing(const std::string& more) {
    // Saving this often puts many of the kills inside a save.
    const std::string flags =
        more + "--steps 80 --save-every 2 --eval-every 3 --accum 2 --resume --out ";
    run(train(flags + "unbroken"));
    const uintmax_t whole_log = file_size(scratch_ / "unbroken/metrics.jsonl");

    constexpr int kRounds = 40;
    int kills = 0;
    for (int round = 0; round < kRounds; ++round) {
      test::Process process(scratch_.path(), train(flags + "killed"));
      // Every fourth is aimed at the start, where the folder is read and tidied.
      if (round % 4 != 0) wait_for_log(process, "killed", whole_log * round / kRounds);
      std::this_thread::sleep_for(round % 4 != 0 ? round * 997us % 3000us : round * 500us);
      process.send(SIGKILL);
      const test::Exit exit = process.wait();
      ASSERT_TRUE(exit.status == -SIGKILL || exit.status == 0) << exit.err;
      kills += exit.status == -SIGKILL ? 1 : 0;
    }
    EXPECT_GT(kills, 0);
    run(train(flags + "killed"));
    expect_same_run("killed", "unbroken");
  }

  test::Scratch scratch_;
};

}  // namespace propane::cli
