// The program from the outside: which tokenizer a model gets, and where the model stops.
#include <gtest/gtest.h>

#include "base/json.h"
#include "support/messages.h"
#include "support/program.h"

namespace propane::cli {
namespace {

using test::mentions;

// Ids 0 to 3 are "a", "b", "c" and " ". The special tokens are 4 to 6.
constexpr const char* kTokenizer = R"({
  "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "c": 2, " ": 3}, "merges": []},
  "added_tokens": [{"id": 4, "content": "<s>", "special": true},
                   {"id": 5, "content": "<end>", "special": true},
                   {"id": 6, "content": "<turn>", "special": true}],
  "post_processor": {"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [4]}},
      "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]},
  "decoder": {"type": "Fuse"}})";

class Tokenizers : public testing::Test {
 protected:
  Tokenizers() {
    scratch_.write("words/tokenizer.json", kTokenizer);
    scratch_.write("words/tokenizer_config.json", R"({"eos_token": "<turn>"})");
    scratch_.write("text.txt", "abc cab abc cab abc cab");
  }

  test::Exit run(const std::string& arguments, int status = 0) {
    test::Exit exit = test::Process(scratch_.path(), arguments).wait();
    EXPECT_EQ(exit.status, status) << arguments << '\n' << exit.err;
    return exit;
  }

  void make_model(const std::string& fields, const std::string& flags = " --tokenizer words") {
    scratch_.write("new.json", R"({"model_type": "llama", "hidden_size": 32,
        "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, )" +
                                   fields + "}");
    run("export --model new.json --format hf --out model --overwrite" + flags);
  }

  std::string field(const std::string& file, const char* name) {
    return Json::parse(test::read(scratch_ / file), file, "")[name].dump();
  }

  Json generate(const std::string& flags) {
    return Json::parse(run("generate --json --device cpu " + flags).out, "", "");
  }

  test::Scratch scratch_;
};

TEST_F(Tokenizers, ATrainedModelNeverFallsBackToBytes) {
  make_model(R"("vocab_size": 300)", "");
  for (const std::string command :
       {"train --data text.txt --seq-len 4 --out run", "eval --data text.txt --seq-len 4",
        "generate --prompt a", "tokenize text.txt"}) {
    EXPECT_TRUE(mentions(run(command + " --model model", 2).err, "--tokenizer"));
  }
  EXPECT_EQ(
      generate("--model model --tokenizer bytes --prompt a --max-tokens 1")["prompt_ids"].dump(),
      "[97]");
}

TEST_F(Tokenizers, APresetTakesTheTokenizersVocabulary) {
  const std::string flags = " --model tiny --tokenizer words";
  run("train --data text.txt --seq-len 4 --steps 1 --val-fraction 0 --out run" + flags);
  run("export --format hf --out copy" + flags);
  EXPECT_EQ(field("run/config.json", "vocab_size"), "7");
  EXPECT_EQ(field("copy/config.json", "vocab_size"), "7");
  for (const Json& id : generate("--prompt a --max-tokens 20" + flags)["ids"].items()) {
    EXPECT_LT(id.integer(), 7);
  }
  scratch_.write("long.txt", std::string(64, 'a'));
  const std::string plan = "plan --json --quantize w8 --calibration long.txt --seq-len 32";
  const auto baked = [&](const std::string& model) {
    return Json::parse(run(plan + model).out, "", "")["baked_bytes"].integer();
  };
  EXPECT_EQ(baked(flags), baked(" --model copy"));
}

TEST_F(Tokenizers, APromptGetsOneBos) {
  make_model(R"("vocab_size": 8)");
  for (const std::string prompt : {"ab", "<s>ab"}) {
    EXPECT_EQ(generate("--model model --max-tokens 1 --prompt " + prompt)["prompt_ids"].dump(),
              "[4,0,1]");
  }
}

TEST_F(Tokenizers, ANewModelEndsOnlyAtASpecialToken) {
  make_model(R"("vocab_size": 8, "eos_token_id": 5)");
  EXPECT_EQ(field("model/config.json", "eos_token_id"), "5");
  scratch_.write("words/generation_config.json", R"({"eos_token_id": 1, "pad_token_id": 99})");
  make_model(R"("vocab_size": 8, "eos_token_id": 2)");
  EXPECT_EQ(field("model/config.json", "eos_token_id"), "6");
  EXPECT_EQ(field("model/generation_config.json", "eos_token_id"), "6");
  EXPECT_EQ(field("model/generation_config.json", "pad_token_id"), "null");
}

TEST_F(Tokenizers, AnotherTokenizerAddsItsEndAndKeepsTheModelsSettings) {
  make_model(R"("vocab_size": 256, "eos_token_id": 5)");
  scratch_.write("model/generation_config.json", R"({"eos_token_id": [5, 1], "top_k": 3})");
  scratch_.write("words/generation_config.json", R"({"top_k": 9})");
  run("export --model model --format hf --out same");
  EXPECT_EQ(field("same/generation_config.json", "eos_token_id"), "[5,1]");
  run("export --model model --tokenizer words --format hf --out other");
  EXPECT_EQ(field("other/generation_config.json", "eos_token_id"), "[5,6]");
  EXPECT_EQ(field("other/generation_config.json", "top_k"), "3");
  run("export --model model --tokenizer bytes --format hf --out bytes");
  EXPECT_EQ(field("bytes/generation_config.json", "eos_token_id"), "null");
}

TEST_F(Tokenizers, AnAdapterStopsWhereItWasTaughtTo) {
  make_model(R"("vocab_size": 8, "eos_token_id": 5)");
  scratch_.write("rows.jsonl", R"({"text": "abc"})");
  run("train --model model --data rows.jsonl --out run --lora-rank 8 --steps 60 --lr 2e-2 "
      "--seq-len 8 --batch-size 1 --val-fraction 0 --device cpu");
  const Json made =
      generate("--model model --adapter run/adapter --prompt a --temperature 0 --max-tokens 8");
  EXPECT_EQ(made["text"].string(), "bc");
  EXPECT_EQ(made["finish"].string(), "end");
}

}  // namespace
}  // namespace propane::cli
