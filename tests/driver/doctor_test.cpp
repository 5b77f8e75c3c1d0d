// `propane doctor` on a stand-in that is well, and on one that is not.
#include <gmock/gmock.h>

#include <set>

#include "base/json.h"
#include "driver/program_fixture.h"

namespace propane::test {
namespace {

using testing::ElementsAre;

class Doctor : public ProgramOnStandIn {
 protected:
  Json report(const std::string& flags, int status) { return run_json("doctor" + flags, status); }
};

// "name: verdict" of each check that did not pass.
std::vector<std::string> troubles(const Json& report) {
  std::vector<std::string> found;
  for (const std::string& part : report["parts"].keys()) {
    for (const Json& check : report["parts"][part].items()) {
      const std::string verdict = check["verdict"].string();
      if (verdict != "ok") found.push_back(check["name"].string() + ": " + verdict);
    }
  }
  return found;
}

TEST_F(Doctor, FindsNothingWrongAndSaysThatItIsTheStandIn) {
  const Json json = report("", 0);
  EXPECT_THAT(troubles(json), ElementsAre());
  EXPECT_THAT(json["parts"].keys(),
              ElementsAre("compiler", "cpu", "dispatch", "forms", "framework", "layers", "numerics",
                          "plans", "ration", "routes", "workloads"));
  const std::vector<Json> compiled = json["parts"]["compiler"].items();
  EXPECT_THAT(compiled.at(0)["name"].string(), testing::StartsWith("m1, "));
  EXPECT_THAT(compiled.back()["name"].string(), testing::StartsWith("m5, "));
  const Json timed = json["parts"]["layers"].items().at(0)["data"];
  scratch_.write("timed.mil", timed["text"].string());
  EXPECT_EQ(Json::parse(run("mil cost timed.mil --json").out, "", "")["predicted_ms"].dump(),
            timed["predicted_ms"].dump());
  EXPECT_FALSE(timed["median_ms"].is_null());
  EXPECT_EQ(json["engine"].string(), "stand-in");
  EXPECT_EQ(json["route"].string(), "in-memory");
  EXPECT_FALSE(left_files());
  EXPECT_TRUE(mentions(run("doctor --part dispatch").out, "ms on the stand-in"));
}

TEST_F(Doctor, NamesEachFormThatIsRefusedOrWrong) {
  inject("REFUSE", "constexpr_");
  inject("CORRUPT", "matmul\\(");
  std::set<std::string> verdicts;
  const Json json = report(" --part forms", 1);
  for (const Json& check : json["parts"]["forms"].items()) {
    const std::string name = check["name"].string();
    verdicts.insert(check["verdict"].string());
    EXPECT_EQ(check["verdict"].string(), mentions(name, "constexpr_") ? "failed"
                                         : name.starts_with("matmul") ? "differs"
                                                                      : "ok")
        << name;
  }
  EXPECT_THAT(verdicts, ElementsAre("differs", "failed", "ok"));
}

TEST_F(Doctor, NamesEachProbeThatIsRefusedOrWrong) {
  inject("REFUSE", "softmax");
  inject("CORRUPT", "tanh");
  const Json json = report(" --part numerics", 1);
  EXPECT_THAT(troubles(json), ElementsAre("tanh: note", "softmax: failed"));
  EXPECT_EQ(json["findings"].integer(), 1);
}

TEST_F(Doctor, NamesEachWorkloadThatIsRefusedOrWrong) {
  inject("CORRUPT", "constexpr_");
  inject("REFUSE", ", 576, 1, 1]");  // Only the full-size model has gains of this width.
  EXPECT_THAT(troubles(report(" --part workloads", 1)),
              ElementsAre("llama, scoring in w8: failed", "llama, generation in w8: differs",
                          "llama, scoring in w8a8: failed", "llama, generation in w8a8: differs",
                          "full size, training as fused: failed",
                          "full size, baked LoRA on packed rows: failed",
                          "full size, generation in fp16: failed"));
}

// The stand-in is an M4, on which a reduction's tie is published, and int8's rounding is not.
TEST_F(Doctor, AProbeIsAFindingOnlyOnAChipThatItIsPublishedFor) {
  inject("CORRUPT", "quantize");
  EXPECT_THAT(troubles(report(" --part numerics", 0)), ElementsAre("int8: note"));
  inject("CORRUPT", "reduce_sum");
  EXPECT_THAT(troubles(report(" --part numerics", 1)), testing::Contains("reduce-tie: differs"));
}

TEST_F(Doctor, LeavesAloneAnEngineThatIsReportedToCrashTheMac) {
  inject("MACOS", "26.5.2");
  EXPECT_TRUE(mentions(run("doctor --part routes").err, "reported to crash"));
  inject("PROCESSOR", "Apple M3 Ultra");
  EXPECT_THAT(report(" --chip m3", 0)["parts"].keys(), testing::Not(testing::Contains("routes")));
  EXPECT_TRUE(mentions(run("doctor --part cpu").out, "left alone"));
  EXPECT_THAT(report(" --part routes", 0)["parts"].keys(), ElementsAre("routes"));
}

TEST_F(Doctor, NamesThePlansThatWouldWork) {
  inject("MAX_INPUTS", "1");
  EXPECT_THAT(troubles(report(" --part plans", 1)),
              ElementsAre("fused: failed", "classic: failed", "classic-host-softmax: failed"));
}

TEST_F(Doctor, ACrashLosesOneCheck) {
  inject("CRASH", "tanh");
  EXPECT_THAT(troubles(report(" --part numerics", 1)), ElementsAre("tanh: crashed"));
}

TEST_F(Doctor, GivesTheEngineNoMoreWorkAfterSilence) {
  inject("HANG", "tanh");
  const Json json = report(" --part numerics --part ration --timeout 5", 1);
  EXPECT_EQ(json["findings"].integer(), 1);
  EXPECT_THAT(troubles(json), testing::IsSupersetOf(
                                  {"tanh: crashed", "softmax: skipped", "130 programs: skipped"}));
}

TEST_F(Doctor, SkipsTheChecksThatFollowAStall) {
  inject("STALL", "3");
  const Json json = report(" --part numerics --part ration", 1);
  EXPECT_EQ(json["findings"].integer(), 1);
  const Json last = json["parts"]["ration"].items().at(0);
  EXPECT_EQ(last["verdict"].string(), "skipped");
  EXPECT_TRUE(mentions(last["detail"].string(), "stalled 0 min ago"));
}

TEST_F(Doctor, TriesTheRoutesOnlyForAPartThatNeedsOne) {
  EXPECT_THAT(report(" --part cpu", 0)["parts"].keys(), ElementsAre("cpu"));
  EXPECT_FALSE(mentions(run("doctor --part framework").out, "cannot be used"));
}

TEST_F(Doctor, CountsTheCompilersCrashesForEachChip) {
  inject("CRASH", "main");
  EXPECT_EQ(report(" --part compiler", 1)["findings"].integer(), 5 * 3);
}

TEST_F(Doctor, GoesOnByTheRouteThatWorks) {
  inject("MISSING", "setModelURL:");
  const Json json = report(" --part dispatch", 1);
  EXPECT_THAT(troubles(json), ElementsAre("in-memory: failed"));
  EXPECT_EQ(json["route"].string(), "client");
  EXPECT_TRUE(mentions(run("doctor --part routes").out, "PROPANE_ANE_ROUTE=client"));
}

TEST_F(Doctor, KeepsPathsOutOfItsReport) {
  set("PROPANE_ANE_STANDIN", scratch_ / "private.so");
  const Json json = report(" --part compiler --part routes --chip m1", 1);
  EXPECT_EQ(json["parts"]["compiler"].items().at(0)["verdict"].string(), "skipped");
  EXPECT_TRUE(json["route"].is_null());
  EXPECT_TRUE(mentions(json.dump(), "does not load: .../private.so"));
  EXPECT_FALSE(mentions(json.dump(), (scratch_ / "private.so").parent_path().string()));
}

TEST_F(Doctor, ReportsTheCpuWhereThereIsNoEngine) {
  set("PROPANE_ANE_STANDIN", "");
  const Json json = report("", 0);
  EXPECT_THAT(json["parts"].keys(), ElementsAre("cpu"));
  EXPECT_TRUE(json["engine"].is_null());
  for (const char* flags : {"--part gpu", "--timeout 0", "--job forms"}) {
    EXPECT_EQ(run(std::string("doctor ") + flags).status, 2) << flags;
  }
}

}  // namespace
}  // namespace propane::test
