// `propane bench`, from the outside.
#include <gtest/gtest.h>

#include <tuple>

#include "base/json.h"
#include "support/messages.h"
#include "support/program.h"

namespace propane::cli {
namespace {

using test::mentions;

test::Exit run(const std::string& arguments, int status = 0) {
  const test::Scratch scratch;
  test::Exit exit = test::Process(scratch.path(), arguments).wait();
  EXPECT_EQ(exit.status, status) << arguments << '\n' << exit.out << exit.err;
  return exit;
}

Json bench(const std::string& arguments) {
  return Json::parse(run("bench " + arguments + " --small --runs 1 --threads 1 --json").out,
                     arguments, "");
}

Json row_of(const Json& report, std::string_view name) {
  for (const Json& row : report["rows"].items()) {
    if (row["name"].string() == name) return row;
  }
  throw Error("no row is named {}", name);
}

TEST(Bench, Int16ReachesTheKernel) {
  const Json report = bench("peak --device cpu --precision int16");
  EXPECT_EQ(report["precision"].string(), "int16");
  double worst = 0;
  for (const Json& row : report["rows"].items()) worst = std::max(worst, row["error"].number());
  EXPECT_GT(worst, 5e-5);
  EXPECT_LT(worst, 2e-3);
}

class Sweep : public testing::TestWithParam<std::string> {};

TEST_P(Sweep, TheCpuIsMeasured) {
  for (const std::string precision : {"fp32", "bf16"}) {
    const Json report = bench(fmt::format("{} --device cpu --precision {}", GetParam(), precision));
    EXPECT_EQ(report["device"].string(), "cpu");
    ASSERT_GE(report["rows"].items().size(), 4);
    for (const Json& row : report["rows"].items()) {
      const double flops = row["workload"]["flops"].number();
      EXPECT_NEAR(row["tflops"].number() * row["measured_ms"].number() * 1e9 / flops, 1, 1e-9);
      EXPECT_GT(row["predicted_ms"].number(), 0);
      EXPECT_EQ(row["runs"].integer(), 1);
      // So the flag has reached the child.
      EXPECT_EQ(row["error"].number() < 1e-4,
                precision == "fp32" && row["workload"]["quantize"].string() == "none");
    }
  }
}

TEST_P(Sweep, TheEmulatorIsNot) {
  for (const std::string chip : {"m1", "m4"}) {
    const Json report = bench(fmt::format("{} --device emu --chip {}", GetParam(), chip));
    EXPECT_EQ(report["device"].string(), "emu");
    ASSERT_GE(report["rows"].items().size(), 4);
    for (const Json& row : report["rows"].items()) {
      EXPECT_GT(row["emulator_ms"].number(), 0);
      EXPECT_EQ(row["predicted_ms"].number() > 0.2, chip == "m1") << "M1's dispatch is slower";
      for (const char* key : {"measured_ms", "best_ms", "compile_ms", "tflops", "speedup"}) {
        EXPECT_TRUE(row[key].is_null()) << key;
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Bench, Sweep,
                         testing::Values("peak", "dispatch", "sram", "matmul", "int8"),
                         [](const auto& test) { return test.param; });

TEST(Bench, TheEmulatorsTableHasNoMeasuredColumn) {
  const std::string table = run("bench peak --small --device emu --threads 1").out;
  EXPECT_TRUE(mentions(table, "emulator ms  predicted ms"));
  EXPECT_EQ(table.find("measured"), std::string::npos) << table;
}

TEST(Bench, TrainCountsAgreeWithTheEmulatorsAndThePlans) {
  for (const std::string flags : {"--plan fused", "--plan classic --batch-size 3"}) {
    const Json report = bench("train --device emu " + flags);
    for (const std::string key : {"dispatches", "engine_flops", "port_bytes"}) {
      EXPECT_EQ(report[key].number(), report["emulator_" + key].number()) << key << flags;
    }
    const Json plan =
        Json::parse(run("plan --model tiny --seq-len 32 --json " + flags).out, "", "");
    for (const char* key : {"dispatches", "engine_flop_share", "host_copy_bytes"}) {
      EXPECT_EQ(report[key].number(), plan[key].number()) << key;
    }
    EXPECT_NEAR(row_of(report, "engine")["predicted_ms"].number(), plan["predicted_ms"].number(),
                1e-9);
    for (const char* name : {"step", "pass", "engine", "wait"}) {
      EXPECT_TRUE(row_of(report, name)["measured_ms"].is_null()) << name;
    }
    EXPECT_TRUE(report["tokens_per_s"].is_null() && report["share_of_peak"].is_null());
    const double host_ms = row_of(report, "host_alone")["measured_ms"].number();
    const double free_ms = row_of(report, "host_alone_overlappable")["measured_ms"].number();
    EXPECT_TRUE(0 < free_ms && free_ms < host_ms);
    EXPECT_GT(report["projected_pass_ms"].number(), plan["predicted_ms"].number());
  }
}

TEST(Bench, TrainOnTheCpuGivesItsPhasesAndShareOfPeak) {
  const Json report = bench("train --device cpu --lora-rank 2 --batch-size 2");
  const double step_ms = row_of(report, "step")["measured_ms"].number();
  const double pass_ms = row_of(report, "pass")["measured_ms"].number();
  EXPECT_LE(pass_ms + row_of(report, "optimizer")["measured_ms"].number(), step_ms);
  double ops_ms = 0;
  for (const Json& row : report["rows"].items()) {
    if (row["name"].string().starts_with("host/")) ops_ms += row["measured_ms"].number();
  }
  EXPECT_NEAR(ops_ms, pass_ms, 1e-6);
  EXPECT_NEAR(report["tokens_per_s"].number() * step_ms, 2 * 32 * 1000, 1e-6);
  EXPECT_NEAR(report["share_of_peak"].number() * report["peak_tflops"].number(),
              report["flops"].number() / step_ms / 1e9, 1e-9);
}

TEST(Generate, OnlyWhatOwesNothingToTheEmulatorHasARate) {
  const std::tuple<std::string, bool, bool> cases[] = {{"--device cpu", true, true},
                                                       {"--device cpu --quantize w8", true, true},
                                                       {"--prefill-device emu", false, true},
                                                       {"--device emu", false, false}};
  for (const auto& [flags, prefill, decode] : cases) {
    const Json report = bench("generate " + flags);
    EXPECT_EQ(report["error"].number() < 1e-4, flags == "--device cpu") << flags;
    EXPECT_GT(row_of(report, "decode")["predicted_ms"].number(), 0);
    for (const auto& [name, measured] : {std::pair{"prefill", prefill}, {"decode", decode}}) {
      const Json row = row_of(report, name);
      ASSERT_EQ(row["tokens_per_s"].is_null(), !measured) << flags;
      if (!measured) continue;
      EXPECT_NEAR(row["tokens_per_s"].number() * row["measured_ms"].number() / 1000,
                  row["workload"]["tokens"].number(), 1e-9);
    }
  }
}

TEST(Bench, BadInputIsRefused) {
  EXPECT_TRUE(mentions(run("bench", 2).err, "peak, dispatch, sram, matmul, int8, train, generate"));
  for (const std::string flag : {"--runs 0", "--plan fused", "--job 3", "--chip m9"}) {
    const test::Exit exit = run("bench peak --device emu " + flag, 2);
    EXPECT_TRUE(mentions(exit.err, flag.substr(2, flag.find(' ') - 2)));
    EXPECT_EQ(exit.out, "");
  }
}

}  // namespace
}  // namespace propane::cli
