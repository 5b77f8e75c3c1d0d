// `propane bench` on a stand-in that is well, and on one that is not.
#include <gmock/gmock.h>

#include "base/json.h"
#include "driver/program_fixture.h"

namespace propane::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Bench : public ProgramOnStandIn {
 protected:
  Json report(const std::string& flags, int status) {
    return run_json("bench " + flags + " --device ane --small --threads 1", status);
  }
};

// Each row's failure, or "".
std::vector<std::string> failures(const Json& report) {
  std::vector<std::string> found;
  for (const Json& row : report["rows"].items()) {
    found.push_back(row["failure"].is_null() ? "" : row["failure"].string());
    if (found.back().empty()) continue;
    for (const std::string& key : row.keys()) {
      EXPECT_TRUE(key == "name" || key == "failure" || key == "workload" || row[key].is_null())
          << key;
    }
  }
  return found;
}

TEST_F(Bench, NeverPassesForTheEngine) {
  for (const char* name : {"peak", "dispatch", "sram", "matmul", "int8", "train"}) {
    const Json json = report(name, 0);
    EXPECT_EQ(json["device"].string(), "stand-in");
    const Json first = json["rows"].items().at(0);
    EXPECT_GT(first["emulator_ms"].number(), 0);
    EXPECT_TRUE(first["measured_ms"].is_null() && first["tflops"].is_null());
  }
  EXPECT_FALSE(left_files());
  EXPECT_TRUE(mentions(run("bench dispatch --small").out, "The stand-in's emulator"));
}

TEST_F(Bench, AFailedCallLosesItsRow) {
  inject("FAIL_EVALUATION", "4");  // The second row's timed run.
  EXPECT_THAT(failures(report("dispatch", 3)),
              ElementsAre("", HasSubstr("Neural Engine"), "", "", ""));
}

TEST_F(Bench, ARefusalAWrongOutputAndACrashEachLoseOneRow) {
  inject("REFUSE", "\\[1, 16, 1, 8\\]");
  inject("CORRUPT", "\\[1, 32, 1, 8\\]");
  inject("CRASH", "v1[6-9]");  // Only the deepest chain has so many values.
  EXPECT_THAT(failures(report("dispatch", 3)),
              ElementsAre("", "", HasSubstr("killed by signal"), HasSubstr("refused"),
                          HasSubstr("output is wrong")));
}

TEST_F(Bench, GivesTheEngineNoMoreWorkAfterSilence) {
  inject("HANG", "\\[1, 16, 1, 8\\]");
  EXPECT_THAT(failures(report("dispatch --timeout 3", 3)),
              ElementsAre("", "", "", HasSubstr("no answer in 3 s"), HasSubstr("not tried")));
}

TEST_F(Bench, TrainGivesNoFigureIfTheEngineGoesWrongAfterItsSelfCheck) {
  const int64_t dispatches = report("train", 0)["dispatches"].integer();  // Keeps the verdicts.
  inject("FAIL_EVALUATION", std::to_string(dispatches + 2));
  const Json failed = report("train", 3);
  EXPECT_THAT(failures(failed), ElementsAre(HasSubstr("Neural Engine")));
  EXPECT_TRUE(failed["dispatches"].is_null());

  inject("FAIL_EVALUATION", "0");
  inject("CORRUPT", "softmax");
  EXPECT_THAT(failures(report("train", 3)), ElementsAre(HasSubstr("wrong by")));
}

}  // namespace
}  // namespace propane::test
