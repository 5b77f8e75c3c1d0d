// `propane train --device ane` through the stand-in: the bytes of `emu`, and each fault's ending.
#include <sstream>

#include "base/rng.h"
#include "driver/program_fixture.h"
#include "support/metrics.h"

namespace propane::test {
namespace {

constexpr const char* kTiny = "--model tiny --steps 3 --batch-size 2 --seq-len 32";
constexpr const char* kSmall = "--model config.json --steps 6 --batch-size 1 --seq-len 16";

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

  // The stand-in's counts: every 1000 evaluations, and at the end.
  std::vector<Json> counts() {
    std::vector<Json> lines;
    std::istringstream text(read(scratch_ / "counts.jsonl"));
    for (std::string line; std::getline(text, line);) lines.push_back(Json::parse(line, line, ""));
    return lines;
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
    inject("LOG", scratch_ / "counts.jsonl");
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

TEST_F(Training, AutoTakesTheEngineAndSaysSo) {
  EXPECT_TRUE(mentions(train_small("auto", "--device auto").err, "took ane"));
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
  for (const char* name : {"PROPANE_ANE_BACK_OFF", "PROPANE_ANE_ROUTE"}) {
    set(name, "x");
    EXPECT_TRUE(mentions(train_small("auto", "--device auto", 2).err, name));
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
  inject("CORRUPT", "tanh");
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

TEST_F(Training, CountsAreFlatOver2000Steps) {
  inject("LOG", scratch_ / "counts.jsonl");
  train_small("long", "--device ane --steps 2000");
  std::vector<Json> lines = counts();
  for (const char* key : {"objects", "surfaces", "loaded"}) {
    EXPECT_EQ(lines.back()[key].integer(), 0) << key;
  }
  lines.pop_back();
  ASSERT_GE(lines.size(), 4);
  for (const char* key :
       {"objects", "all_objects", "surfaces", "loaded", "compiles", "loads", "requests"}) {
    EXPECT_GT(lines.front()[key].integer(), 0) << key;
    for (const Json& line : lines) EXPECT_EQ(line[key].dump(), lines.front()[key].dump()) << key;
  }
}

}  // namespace
}  // namespace propane::test
