// What the program makes of `--data` when no flag says otherwise.
#include <algorithm>

#include "base/json_writer.h"
#include "cli/training.h"

namespace propane::cli {
namespace {

using namespace std::string_literals;

// "base" reads bytes, and has three special tokens. Its config ends a text with the first, its
// tokenizer with the second, and its template a reply with the third.
class Data : public Training {
 protected:
  Data() {
    run("export --model small.json --format hf --out words");
    JsonValue words = JsonValue::parse(test::read(scratch_ / "words/tokenizer.json"));
    for (const char* token : {"<pad>", "</s>", "<end>"}) {
      words["added_tokens"].push_back({{"id", 256 + words["added_tokens"].size()},
                                       {"content", token},
                                       {"special", true},
                                       {"normalized", false},
                                       {"single_word", false},
                                       {"lstrip", false},
                                       {"rstrip", false}});
    }
    scratch_.write("words/tokenizer.json", json_line(words));
    scratch_.write("words/tokenizer_config.json",
                   R"({"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "</s>"})");
    scratch_.write("words/chat_template.jinja", turns("<end>"));
    model::Config config = test::small_config();
    config.vocab_size = 259;
    config.max_positions = 1500;
    config.special_tokens.eos = {256};
    scratch_.write("base.json", model::print_config(config));
    run("export --model base.json --tokenizer words --format hf --out base");
  }

  static std::string turns(const std::string& end) {
    return "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}" + end +
           "{% endfor %}{{ 'a:' if add_generation_prompt }}";
  }
  static std::string pair(const std::string& prompt, const std::string& completion) {
    return json_line({{"prompt", prompt}, {"completion", completion}}) + "\n";
  }
  Json eval(const std::string& flags) {
    return json("eval --model base --device cpu --data " + flags);
  }
  static std::string tune(const std::string& flags) {
    return "train --model base --device cpu --threads 1 --overwrite --out run --data " + flags;
  }
  std::string ends() {
    return Json::parse(test::read(scratch_ / "run/generation_config.json"), "", "")["eos_token_id"]
        .dump();
  }
};

TEST_F(Data, ASystemPromptThatEveryRowSharesBecomesTheDefault) {
  const auto row = [](const char* system) {
    return json_line({{"system", system}, {"prompt", "q"}, {"completion", "r"}}) + "\n";
  };
  scratch_.write("same.jsonl", row("Be \"brief\".") + row("Be \"brief\"."));
  scratch_.write("mixed.jsonl", row("x") + pair("q", "r") + row("x"));
  scratch_.write("probe.jsonl", pair("q", "r") + row("own"));
  const auto texts = [&](const std::string& flags) {
    const std::vector<Json> rows = json("tokenize --rows probe.jsonl " + flags)["rows"].items();
    EXPECT_EQ(rows.at(1)["text"].string(), "s:own<end>u:q<end>a:r<end>");
    return rows.at(0)["text"].string();
  };
  run(tune("mixed.jsonl --steps 1"));
  EXPECT_EQ(texts("--model run"), "u:q<end>a:r<end>");
  run(tune("same.jsonl --steps 1 --lora-rank 1"));
  run(tune("mixed.jsonl --steps 1 --adapter run --out more"));
  for (const char* flags :
       {"--model run", "--tokenizer run/adapter", "--tokenizer run/best", "--model more"}) {
    EXPECT_EQ(texts(flags), "s:Be \"brief\".<end>u:q<end>a:r<end>") << flags;
  }
}

TEST_F(Data, ASampleOfChatsIsAReplyInTheirTemplate) {
  const std::string row =
      json_line({{"system", "S"}, {"prompt", "q"}, {"completion", "rr"}}) + "\n";
  scratch_.write("chats.jsonl", row + row);
  const auto sample = [&](const std::string& flags) {
    run(
        tune("chats.jsonl --steps 30 --lr 0.01 --sample-every 30 --sample-temperature 0 "
             "--sample-tokens 5" +
             flags));
    const Json made = json("watch run")["sample"];
    return std::pair(made["prompt"].string(), made["text"].string());
  };
  EXPECT_EQ(sample(""), std::pair("(the first row's request) "s, "rr"s));
  EXPECT_EQ(sample(" --sample-prompt u:x<end>a:").first, "u:x<end>a:");
  const auto [prompt, reply] = sample(" --sample-prompt longer-than-any-row");
  EXPECT_EQ(prompt, "s:S<end>u:longer-than-any-row<end>a:");
  EXPECT_EQ(
      reply,
      json(
          "generate --model run --chat --prompt longer-than-any-row --temperature 0 --max-tokens 5")
          ["text"]
              .string());
}

TEST_F(Data, NothingIsCutUnlessALengthIsGiven) {
  scratch_.write("chats.jsonl", pair("q", "r") + pair(std::string(1100, 'q'), "rr"));
  EXPECT_EQ(eval("chats.jsonl --mask-prompt")["tokens"].integer(), 2 + 3);
  EXPECT_EQ(eval("chats.jsonl --mask-prompt --seq-len 99")["tokens"].integer(), 2);

  scratch_.write("texts.jsonl", json_line({{"text", std::string(4000, 'a')}}));
  EXPECT_EQ(eval("texts.jsonl")["tokens"].integer(), 4000);
  EXPECT_EQ(eval("texts.jsonl --seq-len 99")["tokens"].integer(), 4000);

  scratch_.write("long.jsonl", pair("q", "r") + pair(std::string(1500, 'q'), "r"));
  EXPECT_TRUE(mentions(run(tune("long.jsonl"), 2).err, "long.jsonl:2: has 1506 tokens"));
}

TEST_F(Data, HeldOutRowsAreSpreadOverTheFile) {
  std::string rows;
  for (int i = 0; i < 40; ++i) rows += pair("q", i < 36 ? "r" : std::string(101, 'r'));
  scratch_.write("sorted.jsonl", rows);
  // A short row has 8 tokens. Of the four long ones at the end, at most one may be held out.
  const std::string said = run(tune("sorted.jsonl --steps 1")).err;
  EXPECT_TRUE(mentions(said, " 32 to validate on") || mentions(said, " 132 to validate on"))
      << said;
}

TEST_F(Data, AFoldersHeldOutFilesAreScoredAndNeverTrainedOn) {
  scratch_.write("set/train.jsonl", pair("q", "r") + pair("q", "s"));
  std::vector<std::string> models;
  for (const std::string reply : {"tt", "uuu"}) {
    scratch_.write("set/test.jsonl", pair("q", reply));
    EXPECT_EQ(eval("set --mask-prompt")["tokens"].integer(), std::ssize(reply) + 1);
    run(tune("set --val-fraction 0"));
    models.push_back(test::read(scratch_ / "run/model.safetensors"));
  }
  EXPECT_TRUE(models[0] == models[1]);
  remove(scratch_ / "set/train.jsonl");
  EXPECT_TRUE(mentions(run(tune("set"), 2).err, "has only held-out files"));
}

TEST_F(Data, TheUsualSeparatorPartsDocuments) {
  scratch_.write("stories.txt", "ab\n<|endoftext|>\ncde\n<|endoftext|>\n");
  scratch_.write("same.txt", "ab</s>cde</s>");
  const Json parted = eval("stories.txt --seq-len 6");
  EXPECT_EQ(parted.dump(), eval("same.txt --seq-len 6").dump());
  EXPECT_EQ(parted["tokens"].integer(), 6);
}

TEST_F(Data, AModelStopsWhereItsDataEnds) {
  scratch_.write("a.jsonl", pair("q", "sky") + pair("q", "sky"));
  const std::string flags = "a.jsonl --val-fraction 0 --steps 60 --lr 0.02";
  const std::string generate = "generate --model run --temperature 0 --max-tokens 9 --prompt ";
  run(tune(flags));
  EXPECT_TRUE(ends().starts_with("[258,")) << ends();
  EXPECT_EQ(json(generate + "u:q<end>a:")["text"].string(), "sky");
  run(tune(flags + " --chat-template none"));
  EXPECT_TRUE(ends().starts_with("[257,")) << ends();
  EXPECT_EQ(json(generate + "q")["text"].string(), "sky");

  for (const std::string end : {"\n\n", "END"}) {
    scratch_.write("open.jinja", turns(end + "{{ '' }}"));
    EXPECT_TRUE(
        mentions(run(tune(flags + " --chat-template open.jinja"), 2).err, "never learn to stop"));
  }
}

TEST_F(Data, IdsOfAnotherAlphabetAreNotTakenForBytes) {
  scratch_.write("set/train.bin", test::raw(std::vector<uint16_t>(40, 3)));
  scratch_.write("set/val.bin", test::raw(std::vector<uint16_t>(40, 3)));
  scratch_.write("set/meta.pkl", "");
  EXPECT_TRUE(mentions(run(train("--data set --out run --steps 1"), 2).err, "meta.pkl"));
  run(train("--data set --out run --steps 1 --tokenizer bytes"));
}

TEST_F(Data, ARunRecordsHowMuchTextItsTokensHold) {
  scratch_.write("a.jsonl", pair("q", "sky") + pair("q", "sky"));
  run(tune("a.jsonl --mask-prompt --steps 1"));
  const Json info = Json::parse(test::read(scratch_ / "run/propane-run.json"), "", "");
  EXPECT_EQ(info["val_bytes_per_token"].number(), 0.75);
}

}  // namespace
}  // namespace propane::cli
