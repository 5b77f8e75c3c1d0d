// `propane train --device ane` through the stand-in: the bytes of `emu`, and each fault's ending.
#include <thread>

#include "base/rng.h"
#include "driver/program_fixture.h"
#include "support/metrics.h"

namespace propane::test {
namespace {

constexpr const char* kTiny = "--model tiny --steps 3 --batch-size 2 --seq-len 32 --eval-every 3";
constexpr const char* kSmall =
    "--model config.json --steps 6 --batch-size 1 --seq-len 16 --eval-every 0";

class Training : public ProgramOnStandIn {
 protected:
  void SetUp() override {
    ProgramOnStandIn::SetUp();
    Rng rng(1);
    std::string text;
    while (text.size() < 1000) text += std::array{"the ", "cat ", "sat ", "down. "}[rng.below(4)];
    scratch_.write("data.txt", text);
    scratch_.write("config.json", R"({"model_type": "llama", "vocab_size": 256, "hidden_size": 16,
        "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2,
        "tie_word_embeddings": true})");
  }

  Exit train(const std::string& out, const std::string& flags, int status = 0) {
    Exit exit = run("train --data data.txt --precision fp32 --out " + out + " " + flags);
    EXPECT_EQ(exit.status, status) << exit.err;
    EXPECT_FALSE(left_files());
    return exit;
  }
  Exit train_small(const std::string& out, const std::string& flags, int status = 0) {
    return train(out, kSmall + (" " + flags), status);
  }

  void expect_same_runs(const std::string& a, const std::string& b) {
    EXPECT_TRUE(read(scratch_ / a / "model.safetensors") ==
                read(scratch_ / b / "model.safetensors"));
    EXPECT_EQ(timeless_metrics(scratch_ / a), timeless_metrics(scratch_ / b));
  }

  // Under the faults injected so far, `ane` must say why, and do just what `emu` does under `plan`.
  void expect_fall_to(const std::string& plan, const std::string& reason) {
    const Exit exit = train_small("ane", "--device ane");
    EXPECT_TRUE(mentions(exit.err, "failed its self-check as `fused`"));
    EXPECT_TRUE(mentions(exit.err, reason));
    train_small("emu", "--device emu --plan " + plan);
    expect_same_runs("ane", "emu");
  }

  // The first run leaves the verdicts cached, so the second's evaluations are those of the fp16
  // check, which is as long as two steps, and then of steps.
  void expect_checkpoint_and_resume(const std::function<void(bool)>& set_fault,
                                    const std::string& reason) {
    train_small("unbroken", "--device ane");
    set_fault(true);
    EXPECT_TRUE(mentions(train_small("broken", "--device ane", 3).err, reason));
    const size_t steps_done = read_metrics(scratch_ / "broken").size();
    EXPECT_GT(steps_done, 0);
    EXPECT_LT(steps_done, 6);
    set_fault(false);
    log_counts();
    train_small("broken", "--device ane --resume");
    expect_same_runs("broken", "unbroken");
    train_small("again", "--device ane");
    // It went on from the checkpoint, and did not start afresh.
    EXPECT_LT(counts().at(0)["evaluations"].integer(), counts().at(1)["evaluations"].integer());
  }
};

TEST_F(Training, TinyGivesTheBytesOfEmuByBothRoutes) {
  train("emu", kTiny + std::string(" --device emu"));
  for (const char* route : {"in-memory", "client"}) {
    set("PROPANE_ANE_ROUTE", route);
    const Exit exit = train(route, kTiny + std::string(" --device ane"));
    EXPECT_TRUE(mentions(exit.err, "stand-in"));
    EXPECT_FALSE(mentions(exit.err, "failed"));
    expect_same_runs(route, "emu");
  }
}

TEST_F(Training, AutoTakesAFasterEngineAndTheRaceChangesNoResult) {
  const Exit exit = train_small("auto", "--device auto");
  EXPECT_TRUE(mentions(exit.err, "took ane (stand-in for m4): the engine is"));
  train_small("emu", "--device emu");
  expect_same_runs("auto", "emu");
}

TEST_F(Training, AutoLeavesASlowerEngineAndDoesNotLoadItAgain) {
  inject("SLOW", "= exp");
  EXPECT_TRUE(mentions(train_small("auto", "--device auto").err, "took cpu: the CPU is"));
  train_small("cpu", "--device cpu");
  expect_same_runs("auto", "cpu");
  log_counts();
  EXPECT_TRUE(mentions(train_small("again", "--device auto").err, "as the engine (remembered in"));
  EXPECT_EQ(last_count("loads"), 0);
  EXPECT_TRUE(mentions(run("eval --model cpu --data data.txt --seq-len 16").out, "on cpu"));

  // Neither a run that asks for the engine nor one that has been on it is moved.
  train_small("ane", "--device ane");
  EXPECT_TRUE(mentions(train_small("ane", "--device auto --resume --steps 7").err, "took ane"));
}

TEST_F(Training, ALostRaceIsRunAgainAfterADay) {
  inject("SLOW", "= exp");
  EXPECT_TRUE(mentions(train_small("lost", "--device auto").err, "took cpu"));
  inject("SLOW", "");
  for (const auto& file : std::filesystem::directory_iterator(scratch_ / "cache/propane/verdicts"))
    last_write_time(file, file.last_write_time() - std::chrono::hours(25));
  EXPECT_TRUE(mentions(train_small("won", "--device auto").err, "took ane"));
}

TEST_F(Training, AutoKeepsOffAnEngineThatIsReportedToCrashTheMac) {
  const auto said = [&](const char* processor, const char* macos, const std::string& device) {
    inject("PROCESSOR", processor);
    inject("MACOS", macos);
    const std::string err = train_small("run", "--overwrite --device " + device).err;
    return std::string(mentions(err, "on ane") ? "ane" : "cpu") +
           (mentions(err, "reported to crash") ? ", warned" : "");
  };
  EXPECT_EQ(said("Apple M3 Ultra", "26.5.2", "auto"), "cpu, warned");
  EXPECT_EQ(said("Apple M1 Ultra", "15.7", "auto"), "cpu, warned");
  EXPECT_EQ(said("Apple M3 Ultra", "26.5.2", "ane"), "ane, warned");
  EXPECT_EQ(said("Apple M3 Ultra", "27.0", "auto"), "ane");
  EXPECT_EQ(said("Apple M4 Max", "26.5.2", "auto"), "ane, warned");
}

TEST_F(Training, NoResultPassesForTheRealEngines) {
  const Exit trained = train_small("run", "--device auto --json");
  EXPECT_TRUE(mentions(trained.err, "took ane (stand-in for m4)"));
  EXPECT_TRUE(mentions(trained.err, "tokens/s (emulated)"));
  EXPECT_EQ(Json::parse(trained.out, "train", "")["device"].string(), "stand-in");
  EXPECT_EQ(Json::parse(run("watch run --json").out, "watch", "")["device"].string(), "stand-in");
  EXPECT_TRUE(mentions(run("eval --model run --data data.txt --seq-len 16").out, "on stand-in"));
  EXPECT_TRUE(mentions(run("generate --model run --max-tokens 2 --device ane").err,
                       "on stand-in (the emulator's speed"));
}

TEST_F(Training, ABadSettingIsAnErrorEvenForAuto) {
  for (const char* name : {"PROPANE_ANE_BACK_OFF", "PROPANE_ANE_ROUTE", "PROPANE_ANE_TIMEOUT"}) {
    set(name, "x");
    EXPECT_TRUE(mentions(train_small("auto", "--device auto", 2).err, name));
    set(name, "");
  }
}

TEST_F(Training, AMissingSelectorMeansThatThereIsNoEngine) {
  inject("MISSING", "loadWithQoS:options:error:");
  const Exit refused = train_small("ane", "--device ane", 2);
  for (const char* words : {"loadWithQoS:options:error:", "cpu", "emu"}) {
    EXPECT_TRUE(mentions(refused.err, words));
  }
  EXPECT_FALSE(exists(scratch_ / "ane"));
  EXPECT_TRUE(mentions(train_small("auto", "--device auto").err, "took cpu"));
}

// Only `fused` has a norm, and so `pow`, on the engine.
TEST_F(Training, ARefusedCompileFallsToClassic) {
  inject("REFUSE", "pow");
  expect_fall_to("classic", "InvalidMILProgram");
}

TEST_F(Training, BakedWeightsThatAreRefusedBecomeInputs) {
  train_small("base", "--device cpu");
  const std::string lora =
      "--model base --lora-rank 2 --steps 6 --batch-size 1 --seq-len 16 --device ane";
  train("baked", lora);
  inject("REFUSE", "conv");
  // The self-check has passed, and is remembered, so the run's own programs meet the refusal.
  const Exit late = train("late", lora);
  EXPECT_TRUE(mentions(late.err, "the engine refused the baked weights"));
  remove_all(scratch_ / "cache");
  const Exit early = train("early", lora);
  EXPECT_TRUE(mentions(early.err, "failed its self-check with its weights baked in"));
  expect_same_runs("late", "baked");
  expect_same_runs("early", "baked");
}

TEST_F(Training, SilentlyWrongOutputFallsToClassic) {
  inject("CORRUPT", "pow");
  expect_fall_to("classic", "wrong by");
}

TEST_F(Training, ASystemThatRefusesSeveralInputsFallsToPacking) {
  inject("MAX_INPUTS", "1");
  expect_fall_to("classic-packed", "too many inputs");
}

TEST_F(Training, AWrongSoftmaxMovesToTheHost) {
  inject("CORRUPT", "softmax|pow");
  expect_fall_to("classic-host-softmax", "wrong by");
}

TEST_F(Training, OnlyAutoLeavesAnEngineThatIsAlwaysWrong) {
  inject("CORRUPT", ".");
  EXPECT_TRUE(mentions(train_small("ane", "--device ane", 2).err, "no layer passed"));
  EXPECT_FALSE(exists(scratch_ / "ane"));
  EXPECT_TRUE(mentions(train_small("auto", "--device auto").err, "took cpu"));
  train_small("cpu", "--device cpu");
  expect_same_runs("auto", "cpu");

  // The fault halves whole tokens, which the last norm undoes if it happens only once.
  const std::string eval = "eval --model tiny --no-bake --data data.txt --seq-len 16 --device ";
  EXPECT_EQ(run(eval + "ane").status, 2);
  EXPECT_TRUE(mentions(run(eval + "auto").out, "on cpu"));
}

// The head has no `tanh`.
TEST_F(Training, AnEngineThatRunsOnlyTheHeadIsNotTheDevice) {
  inject("CORRUPT", "1, 1, 48, 64]");  // Only Q, K and V together have so many channels.
  EXPECT_TRUE(mentions(train_small("ane", "--device ane", 2).err, "no layer passed"));
}

TEST_F(Training, OnlyAutoLeavesAnEngineWhoseFp16CannotHoldTheModel) {
  // Attention's scores are in the hundreds, where fp16 keeps few fractions.
  scratch_.write("config.json", R"({"model_type": "llama", "vocab_size": 256, "hidden_size": 256,
      "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2,
      "initializer_range": 1})");
  EXPECT_TRUE(mentions(train_small("ane", "--device ane", 2).err, "fp16 cannot hold"));
  EXPECT_TRUE(mentions(train_small("auto", "--device auto").err, "took cpu: the engine's fp16"));
  train_small("cpu", "--device cpu");
  expect_same_runs("auto", "cpu");
}

TEST_F(Training, AnExceptionFromTheCompilerIsARefusal) {
  inject("RAISE", "compileWithQoS:options:error:");
  const Exit exit = train_small("auto", "--device auto");
  EXPECT_TRUE(mentions(exit.err, "raised an Objective-C exception"));
  EXPECT_TRUE(mentions(exit.err, "took cpu"));
}

TEST_F(Training, AFailedEvaluationSavesACheckpointAndExits3) {
  expect_checkpoint_and_resume([&](bool on) { inject("FAIL_EVALUATION", on ? "15" : ""); },
                               "Program Inference error");
}

TEST_F(Training, AnExceptionInMidRunDoesTheSame) {
  inject("RAISE_AFTER", "22");
  expect_checkpoint_and_resume(
      [&](bool on) { inject("RAISE", on ? "evaluateWithQoS:options:request:error:" : ""); },
      "raised an Objective-C exception");
}

TEST_F(Training, AStallInTheSelfCheckEndsAllWorkForAnHourAndThatProgramsForGood) {
  log_counts();
  inject("STALL", "2");
  const Exit stalled = train_small("auto", "--device auto");
  EXPECT_TRUE(mentions(stalled.err, "took cpu: the Neural Engine stalled"));
  EXPECT_FALSE(mentions(stalled.err, "classic"));
  EXPECT_EQ(last_count("evaluations"), 2);
  train_small("cpu", "--device cpu");
  expect_same_runs("auto", "cpu");

  inject("STALL", "");
  EXPECT_TRUE(mentions(train_small("next", "--device auto").err, "took cpu"));
  EXPECT_EQ(last_count("compiles"), 0);
  EXPECT_TRUE(mentions(train_small("ane", "--device ane", 2).err, "no work for an hour"));

  for (const auto& record : std::filesystem::directory_iterator(scratch_ / "cache/propane/stalls"))
    last_write_time(record, record.last_write_time() - std::chrono::minutes(61));
  const Exit rested = train_small("ane", "--device ane");
  EXPECT_TRUE(mentions(rested.err, "as `fused`: this program has stalled the Neural Engine"));
  EXPECT_TRUE(mentions(rested.err, "trying `classic`"));
}

TEST_F(Training, AStallInMidRunSavesACheckpointAndExits3) {
  expect_checkpoint_and_resume(
      [&](bool on) {
        inject("STALL", on ? "15" : "");
        remove_all(scratch_ / "cache/propane/stalls");
      },
      "stalled");
}

TEST_F(Training, AutoGoesOnWithTheCpuAfterAStallInMidRun) {
  train_small("unbroken", "--device auto");  // The verdicts and the race are now remembered.
  inject("STALL", "15");
  const Exit exit = train_small("auto", "--device auto --json");
  EXPECT_TRUE(mentions(exit.err, "goes on with cpu after step"));
  EXPECT_EQ(Json::parse(exit.out, "train", "")["device"].string(), "cpu");
  EXPECT_EQ(Json::parse(run("watch auto --json").out, "watch", "")["device"].string(), "cpu");

  // It is the run that stops there, and is resumed on the CPU.
  remove_all(scratch_ / "cache/propane/stalls");
  train_small("ane", "--device ane", 3);
  train_small("ane", "--device cpu --resume");
  expect_same_runs("auto", "ane");
  EXPECT_EQ(read_metrics(scratch_ / "auto").size(), 6);
}

TEST_F(Training, AutoEvaluatesAgainOnTheCpuAfterAFailure) {
  const std::string eval = "eval --model config.json --data data.txt --seq-len 16 --batch-size 2";
  run(eval);
  inject("FAIL_EVALUATION", "20");
  const Exit exit = run(eval);
  EXPECT_TRUE(mentions(exit.err, "starts again with cpu"));
  EXPECT_EQ(exit.out, run(eval + " --device cpu").out);
}

// A call that is left behind keeps its staged files, so these do not go through train().
TEST_F(Training, ACallThatNeverReturnsEndsAtItsDeadline) {
  set("PROPANE_ANE_TIMEOUT", "0.1");
  for (const auto& [fault, value] : {std::pair{"FREEZE", "1"}, {"HANG", "."}}) {
    set("XDG_CACHE_HOME", scratch_ / fault);
    inject(fault, value);
    const Exit exit = run(fmt::format("train --data data.txt --out {}-run {}", fault, kSmall));
    EXPECT_TRUE(mentions(exit.err, "took cpu: the Neural Engine stalled (no answer in"));
    EXPECT_EQ(read_metrics(scratch_ / fmt::format("{}-run", fault)).size(), 6);
  }
}

TEST_F(Training, OpeningTheEngineAndCreatingAModelHaveADeadline) {
  set("PROPANE_ANE_TIMEOUT", "0.1");
  inject("MEANWHILE", "while kill -0 $PPID; do sleep 0.1; done >/dev/null 2>&1");
  for (const auto& [route, selector] : {std::pair{"in-memory", "hasANE"},
                                        {"in-memory", "inMemoryModelWithDescriptor:"},
                                        {"client", "sharedConnection"},
                                        {"client", "modelAtURL:key:"}}) {
    remove_all(scratch_ / "cache");
    set("PROPANE_ANE_ROUTE", route);
    inject("MEANWHILE_AT", selector);
    const Exit exit = run(fmt::format("train --data data.txt --out run --overwrite {}", kSmall));
    EXPECT_TRUE(mentions(exit.err, "stalled (no answer in 2 s)")) << selector;
    EXPECT_EQ(exit.status, 0) << selector;
  }
}

TEST_F(Training, ARunningProcessHeedsAnothersStall) {
  inject("MEANWHILE_AT", "loadWithQoS:options:error:");
  inject("MEANWHILE",
         "mkdir -p cache/propane/stalls && touch cache/propane/stalls/rest && sleep 1");
  log_counts();
  EXPECT_TRUE(mentions(train_small("auto", "--device auto").err, "stalled 0 min ago"));
  EXPECT_EQ(last_count("evaluations"), 0);
}

// The first evaluation comes before the signals are deferred, and the other one after.
TEST_F(Training, CtrlCOnAnOverdueCallStartsTheRestAndBansNothing) {
  train_small("unbroken", "--device ane");
  set("PROPANE_ANE_TIMEOUT", "6");
  log_counts();
  for (const char* evaluation : {"1", "15"}) {
    inject("FREEZE", evaluation);
    remove(scratch_ / "counts.jsonl");
    Process process(
        scratch_.path(),
        fmt::format("train --data data.txt --precision fp32 --out run{} --device ane {}",
                    evaluation, kSmall));
    while (process.running() && !exists(scratch_ / "counts.jsonl"))
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    std::this_thread::sleep_for(std::chrono::milliseconds(2500));
    process.send(SIGINT);
    EXPECT_EQ(process.wait().status, 130);
    EXPECT_TRUE(remove(scratch_ / "cache/propane/stalls/rest"));
    EXPECT_TRUE(is_empty(scratch_ / "cache/propane/stalls"));
  }
}

TEST_F(Training, CtrlCIsAnsweredDuringAStalledCall) {
  train_small("unbroken", "--device ane");
  set("PROPANE_ANE_TIMEOUT", "3600");
  inject("FREEZE", "15");
  log_counts();
  const std::string command =
      fmt::format("train --data data.txt --precision fp32 --out run --device ane {}", kSmall);
  Process process(scratch_.path(), command);
  while (process.running() && !exists(scratch_ / "counts.jsonl"))
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  process.send(SIGINT);
  const Exit exit = process.wait();
  EXPECT_EQ(exit.status, 130) << exit.err;
  EXPECT_GT(read_metrics(scratch_ / "run").size(), 0);
  inject("FREEZE", "");
  EXPECT_TRUE(mentions(run(command + " --resume").err, "resuming after step"));
  expect_same_runs("run", "unbroken");
}

TEST_F(Training, ASecondStartCompilesNothingAndTheSelfChecksWeightsAreNotKept) {
  share_compilations();
  log_counts();
  train_small("base", "--device cpu");
  const std::string lora = "--model base --lora-rank 2 --steps 2 --batch-size 1 --seq-len 16";
  train("first", lora);
  const int64_t compiled = last_count("compiles");
  train("second", lora);
  EXPECT_EQ(last_count("compiles"), 0);
  EXPECT_EQ(compilations_kept(), last_count("loads"));
  EXPECT_GT(compiled, compilations_kept());
}

// The other process unloads, and purges, the very program that ours is about to compile or load.
TEST_F(Training, ASecondProcessTakesNothingFromUnderTheFirst) {
  share_compilations();
  train_small("base", "--device cpu");
  const std::string lora =
      "--model base --lora-rank 2 --steps 2 --batch-size 1 --seq-len 16 --device ane --overwrite";
  inject("MEANWHILE", fmt::format("{} train --data data.txt --precision fp32 --out other {}",
                                  PROPANE_PROGRAM, lora));
  for (const char* selector : {"compileWithQoS:options:error:", "loadWithQoS:options:error:"}) {
    remove_all(scratch_ / "cache");
    remove_all(scratch_ / "other");
    inject("MEANWHILE_AT", selector);
    EXPECT_FALSE(mentions(train("ours", lora).err, "failed")) << selector;
    expect_same_runs("ours", "other");
  }
}

TEST_F(Training, CountsAreFlatOver2000Steps) {
  log_counts();
  train_small("long", "--device ane --steps 2000");
  std::vector<Json> lines = counts();
  for (const char* key : {"objects", "surfaces", "loaded", "assertions"}) {
    EXPECT_EQ(lines.back()[key].integer(), 0) << key;
  }
  lines.pop_back();
  ASSERT_GE(lines.size(), 4);
  for (const char* key : {"objects", "all_objects", "surfaces", "loaded", "compiles", "loads",
                          "requests", "assertions"}) {
    EXPECT_GT(lines.front()[key].integer(), 0) << key;
    for (const Json& line : lines) EXPECT_EQ(line[key].dump(), lines.front()[key].dump()) << key;
  }
}

}  // namespace
}  // namespace propane::test
