// `propane eval` from the outside: what it scores, and with which model.
#include "cli/training.h"

namespace propane::cli {
namespace {

class Eval : public Training {
 protected:
  double loss_of(const std::string& flags) {
    return json("eval --data story.txt --seq-len 16 --device cpu --precision fp32 " + flags)["loss"]
        .number();
  }
};

TEST_F(Eval, ScoresOneSplitOfAFolder) {
  scratch_.write("data/train.jsonl", R"({"text": "abcdefg"})");
  scratch_.write("data/dev.jsonl", R"({"text": "abcde"})");
  scratch_.write("data/test.jsonl", R"({"text": "abc"})");
  const std::string eval = "eval --model small.json --data data";
  EXPECT_EQ(json(eval)["tokens"].integer(), 4);
  EXPECT_EQ(json(eval + " --split train")["tokens"].integer(), 6);
  EXPECT_EQ(json(eval + " --split valid")["tokens"].integer(), 4);
  EXPECT_EQ(json(eval + " --split test")["tokens"].integer(), 2);
  EXPECT_TRUE(mentions(run(eval + "/test.jsonl --split train", 2).err, "--split train"));
  remove(scratch_ / "data/test.jsonl");
  EXPECT_TRUE(mentions(run(eval + " --split test", 2).err, "--split test"));
}

TEST_F(Eval, WritesRepliesOnlyWhereNothingIsLost) {
  const std::string row = R"({"prompt": "ab", "completion": "c"})";
  scratch_.write("data/test.jsonl", row + "\n" + R"({"text": "no reply"})");
  scratch_.write("texts.jsonl", R"({"text": "no reply"})");
  scratch_.write("mine", "mine");
  const std::string eval = "eval --model small.json --data data --generate ";
  const auto before = snapshot(scratch_.path());
  for (const auto& [arguments, words] : {
           std::pair{eval + "--replies mine", "--replies mine: is there already"},
           {eval + "--overwrite --replies data/test.jsonl", "is read by this command"},
           {eval + "--replies data/new.jsonl", "is inside --data"},
           {eval + "--replies mine/new.jsonl", "cannot be written"},
           {eval + "--overwrite --replies data", "is not a plain file"},
           {eval + "--data story.txt", "is not rows"},
           {eval + "--data texts.jsonl", "has a prompt and a reply"},
           {"eval --model small.json --data data --replies new", "add --generate"},
       }) {
    EXPECT_TRUE(mentions(run(arguments, 2).err, words));
  }
  EXPECT_TRUE(snapshot(scratch_.path()) == before);

  const test::Exit exit = run(eval + "--overwrite --replies mine --max-tokens 3");
  EXPECT_TRUE(mentions(exit.out, "exact match 0.0%, 0 of 1 replies"));
  EXPECT_TRUE(mentions(exit.err, "1 rows have no reply to write, the first on line 2"));
  EXPECT_TRUE(mentions(exit.err, "1 of 1 replies were cut short"));
  EXPECT_EQ(Json::parse(test::read(scratch_ / "mine"), "", "")["expected"].string(), "c");
}

TEST_F(Eval, ACheckpointIsTheModelOfItsStep) {
  const std::string flags = "--schedule constant --warmup 0 --residual-scale 0.5 --save-every 3 ";
  run(train(flags + "--steps 3 --out short"));
  run(train(flags + "--steps 6 --out long"));
  const std::string checkpoint = "long/checkpoint/step-00000003.ckpt";
  EXPECT_EQ(loss_of("--model " + checkpoint), loss_of("--model short"));
  EXPECT_NE(loss_of("--model " + checkpoint), loss_of("--model long"));
  run("export --format hf --out third --model " + checkpoint);
  EXPECT_TRUE(test::read(scratch_ / "third/model.safetensors") ==
              test::read(scratch_ / "short/model.safetensors"));

  const std::string bytes = test::read(scratch_ / checkpoint);
  scratch_.write("copy", bytes);
  EXPECT_EQ(loss_of("--model copy"), loss_of("--model short"));
  scratch_.write("torn", bytes.substr(0, bytes.size() / 2));
  EXPECT_TRUE(mentions(run("eval --data story.txt --model torn", 2).err, "is damaged"));
  EXPECT_TRUE(mentions(run("eval --data story.txt --model short --adapter copy", 2).err,
                       "holds a whole model"));
  EXPECT_TRUE(mentions(run(train("--model copy --out more"), 2).err, "is a checkpoint"));
}

TEST_F(Eval, ACheckpointOfLoraIsTheAdapterOfItsStep) {
  run(train("--steps 2 --out base"));
  const std::string flags =
      "--model base --lora-rank 2 --lora-alpha 7 --schedule constant --warmup 0 --save-every 3 ";
  run(train(flags + "--steps 3 --out short"));
  run(train(flags + "--steps 6 --out long"));
  const std::string checkpoint = "long/checkpoint/step-00000003.ckpt";
  const double want = loss_of("--model base --adapter short");
  EXPECT_NEAR(want, loss_of("--model short"), 1e-5);
  EXPECT_NE(want, loss_of("--model base --adapter long/adapter"));
  EXPECT_EQ(want, loss_of("--model " + checkpoint));

  rename(scratch_ / "base", scratch_ / "moved");
  const std::string eval = "eval --data story.txt --model ";
  EXPECT_TRUE(mentions(run(eval + checkpoint, 2).err, "give its base as --model"));
  EXPECT_EQ(want, loss_of("--model moved --adapter " + checkpoint));
  EXPECT_TRUE(mentions(run(eval + "long --adapter " + checkpoint, 2).err, "is merged into"));
  copy(scratch_ / checkpoint, scratch_ / "copy");
  EXPECT_TRUE(mentions(run(eval + "copy", 2).err, "needs its run's adapter_config.json"));
  EXPECT_TRUE(mentions(
      run("export --model moved --adapter long --format hf --overwrite --out long/adapter", 2).err,
      "which this command reads"));
}

}  // namespace
}  // namespace propane::cli
