// `propane mil compile`, and the doctor's part that uses it, on the stand-in for Apple's compiler.
#include <gmock/gmock.h>

#include <set>

#include "base/json.h"
#include "driver/program_fixture.h"

namespace propane::test {
namespace {

class Compile : public ProgramOnStandIn {
 protected:
  Compile() { scratch_.write("net/model.mil", two_by_two()); }

  Json json(const std::string& arguments, int status) {
    Json result = run_json(arguments, status);
    EXPECT_FALSE(left_files());
    return result;
  }
  testing::AssertionResult is_users_fault(const std::string& arguments, const char* words) {
    const Exit exit = run("mil compile " + arguments);
    if (exit.status == 2) return mentions(exit.err, words);
    return testing::AssertionFailure() << "exited " << exit.status << ": " << exit.err;
  }
};

TEST_F(Compile, BuildsForAnyChipWithoutAnEngine) {
  inject("VIRTUAL_MACHINE");
  for (const auto& [chip, generation] :
       {std::pair{"m1", "h13"}, {"m3-max", "h15"}, {"m5", "h17"}}) {
    const Json result = json(std::string("mil compile net --out new/x.hwx --chip ") + chip, 0);
    EXPECT_TRUE(result["accepted"].boolean());
    EXPECT_TRUE(result["stand_in"].boolean());
    EXPECT_EQ(result["tasks"].integer(), 2);
    EXPECT_EQ(json("inspect new/x.hwx", 0)["generation"].string(), generation);
  }
  EXPECT_TRUE(mentions(run("mil compile net").out, "on the stand-in: accepted, as 2 tasks"));
}

TEST_F(Compile, OnlyAnAcceptedProgramIsWritten) {
  for (const auto& [fault, status, words] :
       {std::tuple{"REFUSE", 1, "result 1, status 1: injected"},
        {"CRASH", 3, "killed by signal 6"},
        {"HANG", 3, "gave no answer in 2 s"}}) {
    inject(fault, "sub");
    const std::string deadline = fault == std::string("HANG") ? " --timeout 2" : "";
    const Json result = json("mil compile net --out x.hwx" + deadline, status);
    EXPECT_FALSE(result["accepted"].boolean());
    EXPECT_TRUE(result["tasks"].is_null());
    EXPECT_TRUE(mentions(result["detail"].string(), words));
    EXPECT_FALSE(exists(scratch_ / "x.hwx"));
    inject(fault, "");
  }
}

TEST_F(Compile, AFileThatWeCannotReadIsStillAnAcceptance) {
  inject("CORRUPT", "sub");
  const Json result = json("mil compile net --out x.hwx", 0);
  EXPECT_TRUE(result["accepted"].boolean());
  EXPECT_TRUE(result["tasks"].is_null());
  EXPECT_TRUE(exists(scratch_ / "x.hwx"));
}

TEST_F(Compile, BadInputIsRefusedAndNothingIsLost) {
  EXPECT_TRUE(is_users_fault("net --out net/model.mil", "is not an HWX file"));
  EXPECT_EQ(read(scratch_ / "net/model.mil"), two_by_two());
  EXPECT_TRUE(is_users_fault("net --out net", "is a folder"));
  EXPECT_TRUE(is_users_fault("net --chip h99", "there is no chip"));
  scratch_.write("net/model.mil", with_weights());
  EXPECT_TRUE(is_users_fault("net", "weight.bin: cannot be read"));
  scratch_.write("net/weights/weight.bin", raw(weights_of(1)));
  EXPECT_EQ(json("mil compile net", 0)["tasks"].integer(), 1);
  set("PROPANE_ANE_STANDIN", "");
  EXPECT_TRUE(is_users_fault("net", "run this on any Mac"));
}

TEST_F(Compile, TheDoctorReportsEachProgramsVerdictAndTasks) {
  inject("REFUSE", "constexpr_affine_dequantize");
  std::set<std::string> chips;
  const Json report = json("doctor --part compiler --chip m2-max", 1);
  for (const Json& check : report["parts"]["compiler"].items()) {
    const std::string name = check["name"].string();
    const bool is_int8 = name.find(" in w8") != std::string::npos;
    chips.insert(name.substr(0, name.find(',')));
    EXPECT_EQ(check["verdict"].string(), is_int8 ? "failed" : "ok") << check.dump();
    EXPECT_EQ(check["data"]["tasks"].is_null(), is_int8) << name;
    EXPECT_FALSE(mentions(check.dump(), "propane-test"));
  }
  EXPECT_THAT(chips, testing::ElementsAre("m2"));
}

TEST_F(Compile, TheDoctorGivesUpOnACompilerThatKeepsCrashing) {
  inject("CRASH", "main");
  const Json report = json("doctor --part compiler --chip m2-max", 1);
  EXPECT_EQ(report["parts"]["compiler"].items().at(2)["verdict"].string(), "crashed");
  EXPECT_EQ(report["parts"]["compiler"].items().at(3)["verdict"].string(), "skipped");
}

}  // namespace
}  // namespace propane::test
