// The fine-tuner's loop: validating, keeping the best, going on from an adapter, and a run's files.
#include <algorithm>

#include "cli/training.h"

namespace propane::cli {
namespace {

// The held-out text shares only its letters with the story, so its loss falls and then rises.
class Tuning : public Training {
 protected:
  Tuning() { scratch_.write("held.txt", "the stone lies; its fine to store this 1 for her\n"); }

  static std::string overfit(const std::string& flags) {
    return train("--val-data held.txt --precision fp32 --schedule constant " + flags);
  }

  std::map<int64_t, double> validations(const char* out) {
    std::map<int64_t, double> losses;
    for (const Json& line : test::read_metrics(scratch_ / out)) {
      if (!line["val_loss"].is_absent()) losses[line["step"].integer()] = line["val_loss"].number();
    }
    return losses;
  }

  int64_t best_step(const char* out) {
    const std::map<int64_t, double> losses = validations(out);
    return std::ranges::min_element(losses, {}, [](const auto& each) { return each.second; })
        ->first;
  }

  double held_loss(const std::string& model) {
    return json("eval --data held.txt --seq-len 16 --precision fp32 --model " + model)["loss"]
        .number();
  }

  std::string read(const std::string& name) { return test::read(scratch_ / name); }
};

TEST_F(Tuning, ValidatesTenTimesAndKeepsTheBest) {
  const Json result = json(overfit("--out run --steps 100"));
  const std::map<int64_t, double> losses = validations("run");
  ASSERT_EQ(losses.size(), 10);
  EXPECT_NEAR(result["initial_val_loss"].number(), held_loss("small.json"), 1e-5);
  EXPECT_EQ(test::read_metrics(scratch_ / "run").at(0)["initial_val_loss"].dump(),
            result["initial_val_loss"].dump());

  const int64_t best = best_step("run");
  ASSERT_LT(best, 100);
  EXPECT_EQ(result["best_step"].integer(), best);
  EXPECT_EQ(result["best_val_loss"].number(), losses.at(best));
  EXPECT_EQ(json("watch run")["best"]["step"].integer(), best);
  EXPECT_NEAR(held_loss("run/best"), losses.at(best), 1e-5);
  EXPECT_TRUE(
      mentions(run("train --out run --resume").out, fmt::format("run/best is step {}:", best)));
}

TEST_F(Tuning, PatienceEndsARunUntilItIsRaised) {
  const std::string flags = "--steps 1000 --eval-every 5 --resume --patience ";
  const test::Exit exit = run(overfit(flags + "2 --out a"));
  EXPECT_TRUE(mentions(exit.err, "--patience 2 ended the run"));
  const int64_t end = best_step("a") + 10;  // That is two validations later.
  EXPECT_EQ(json("train --out a --resume")["steps"].integer(), end);
  EXPECT_EQ(json("watch a")["state"].string(), "finished");
  EXPECT_GT(json(overfit(flags + "4 --out a"))["steps"].integer(), end);
  run(overfit(flags + "4 --out b"));
  remove(scratch_ / fmt::format("a/checkpoint/step-{:08}.ckpt", end));
  expect_same_run("a", "b");
}

TEST_F(Tuning, KillsChangeNeitherTheBestNorThePatience) {
  expect_kills_to_change_nothing("--val-data held.txt --patience 15 ");
}

TEST_F(Tuning, ResumingTakesBackABestThatWasAheadOfTheCheckpoint) {
  const std::string flags = "--eval-every 1 --save-every 0 --resume --out run --lr 0.001 --steps ";
  run(overfit(flags + "2"));
  const auto saved = snapshot(scratch_ / "run/best");
  // There is room for a model, but not for a checkpoint.
  const test::Launch full{.file_size_limit = 2 * saved.at("model.safetensors").size()};
  EXPECT_EQ(test::Process(scratch_.path(), overfit(flags + "6"), full).wait().status, 2);
  const std::string ahead = read("run/best/model.safetensors");
  EXPECT_TRUE(ahead != saved.at("model.safetensors"));
  EXPECT_TRUE(mentions(run(overfit(flags + "2")).err, "best-before-resume-1 keeps it"));
  EXPECT_TRUE(snapshot(scratch_ / "run/best") == saved);
  EXPECT_TRUE(read("run/best-before-resume-1/model.safetensors") == ahead);
  run(overfit(flags + "6"));
  EXPECT_FALSE(exists(scratch_ / "run/best-before-resume-1"));
}

TEST_F(Tuning, OverwritingRemovesOnlyTheRunsOwnBest) {
  run(overfit("--out run --steps 2"));
  run(train("--out run --steps 2 --overwrite --val-fraction 0"));
  EXPECT_FALSE(exists(scratch_ / "run/best"));
  scratch_.write("run/best/model.safetensors", "mine");
  for (const std::string flag : {"--overwrite", "--resume"}) {
    EXPECT_TRUE(mentions(run(train("--out run " + flag), 2).err, "holds something else"));
  }
  EXPECT_EQ(read("run/best/model.safetensors"), "mine");
}

TEST_F(Tuning, HeldOutDataMustSuitTheRun) {
  scratch_.write("rows.jsonl", R"({"text": "a row"})");
  run(overfit("--out run --steps 2 --val-fraction 0"));
  EXPECT_EQ(validations("run").size(), 2);
  scratch_.write("more/held.txt", read("held.txt"));
  const auto before = snapshot(scratch_.path());
  const std::pair<const char*, const char*> cases[] = {
      {"--out new --val-data absent.txt", "absent.txt: does not exist"},
      {"--out new --val-data rows.jsonl", "has rows, and story.txt has plain text"},
      {"--out new --val-data more --trace more/t.json", "is in --val-data"},
      {"--out new --patience 1 --val-fraction 0", "contradict"},
      {"--out new --patience 1 --eval-every 0", "contradict"},
      {"--out run --resume --val-data story.txt", "with a --val-data of"},
      {"--out run --resume --val-data held.txt --precision fp32 --val-tokens 1", "--val-tokens"},
      {"--out run --overwrite --model run/best", "which this command reads"},
  };
  for (const auto& [flags, words] : cases) EXPECT_TRUE(mentions(run(train(flags), 2).err, words));
  EXPECT_TRUE(snapshot(scratch_.path()) == before);
}

TEST_F(Tuning, AConfigFileGivesTheFlagsThatTheCommandLineDoesNot) {
  scratch_.write("run.toml", R"(# A comment
      model = "small.json"
      data = 'story.txt'  # Another
      out = "a"
      batch_size = 2
      learning-rate = 0.5
      epochs = 7
      no-shuffle = true
      recompute = false
      [train]
      sample-every = 3
      sample-prompt = "it's a, b")");
  const std::string flags = " --seq-len 16 --device cpu --threads 1";
  run("train --lr 0.01 --config run.toml --iters 3" + flags);
  run(train("--out b --steps 3 --no-shuffle"));
  EXPECT_TRUE(read("a/model.safetensors") == read("b/model.safetensors"));
  EXPECT_EQ(json("watch a")["sample"]["prompt"].string(), "it's a, b");
  EXPECT_EQ(json("train --out a --resume --steps 4")["steps"].integer(), 4);

  const std::pair<const char*, const char*> cases[] = {
      {"stpes = 3", "bad.toml: stpes: is not an option of train; did you mean steps?"},
      {"[lora]\nrank = 3", "lora.rank: is not an option"},
      {"steps = 0", "bad.toml: --steps: '0' is not allowed"},
      {"steps = 1\nseed = 1\niters = 2", "is there twice"},
      {"# Old line ends\rsteps = 0\r", "'0' is not allowed"},
      {"steps = [1, 2]", "has several values"},
      {"steps = 1\nepochs = 1", "contradict"},
      {"resume = \"no\"", "give true or false"},
      {"config = \"bad.toml\"", "cannot name another"},
      {"lora-rank = 1\nlora-targets = [\"q_proj\", \"x\"]", "no projection 'x'"},
  };
  for (const auto& [text, words] : cases) {
    scratch_.write("bad.toml", text);
    EXPECT_TRUE(mentions(run(train("--model a --out new --config bad.toml"), 2).err, words));
  }
  EXPECT_TRUE(mentions(run(train("--out new --config absent.toml"), 2).err, "absent.toml"));
  EXPECT_FALSE(exists(scratch_ / "new"));
}

TEST_F(Tuning, AStringInAConfigFileIsReadRightOrRefused) {
  for (const auto& [typed, meant] : {std::pair{R"("a # b")", "a # b"}, {R"("a\nb")", "a\nb"}}) {
    scratch_.write("run.toml", std::string("sample_prompt = ") + typed);
    const test::Exit exit =
        test::Process(scratch_.path(),
                      train("--out run --overwrite --steps 1 --sample-every 1 --config run.toml"))
            .wait();
    if (exit.status == 0) {
      EXPECT_EQ(json("watch run")["sample"]["prompt"].string(), meant);
    } else {
      EXPECT_TRUE(mentions(exit.err, "give --sample-prompt on the command line"));
    }
  }
}

TEST_F(Tuning, TheLayoutOfAConfigFileIsReadRightOrRefused) {
  run(train("--out base --steps 1"));
  for (const char* text : {"[train] # LoRA\nlora-targets = [\"q_proj\", \"v_proj\"]\n",
                           "lora-targets = [\n  \"q_proj\",\n  \"v_proj\",\n]\n",
                           "lora-targets = [\"q_proj\",\n  \"v_proj\"] # Both.\nseed = 1\n"}) {
    scratch_.write("run.toml", text);
    const std::string flags = "--model base --lora-rank 1 --out run --overwrite --steps 1";
    const test::Exit exit =
        test::Process(scratch_.path(), train(flags + " --config run.toml")).wait();
    EXPECT_TRUE(exit.status == 0 ? mentions(read("run/README.md"), "--lora-targets q_proj,v_proj ")
                                 : mentions(exit.err, "cannot read"));
  }
}

TEST_F(Tuning, TheModelCardHasNoPathsAndGivesWayToTheUsersOwn) {
  run(train("--out base --steps 1"));
  const std::string flags =
      fmt::format("--model {0}/base --data {0}/story.txt --out run --resume --steps ",
                  scratch_.path().string());
  run(overfit(flags + "2"));
  run(overfit(flags + "3"));
  const std::string card = read("run/README.md");
  for (const char* words : {"`base`", "`story.txt`", "| Steps | 3 |", "--lr 0.01"})
    EXPECT_TRUE(mentions(card, words));
  EXPECT_FALSE(mentions(card, scratch_.path().filename().string()));
  for (const std::string& own : {"Edited: " + card, card + "More.\n", std::string()}) {
    scratch_.write("run/README.md", own);
    run(train("--out run --steps 1 --overwrite"));
    EXPECT_EQ(read("run/README.md"), own);
  }
}

TEST_F(Tuning, MuonResumesToTheSameBytesOnAnyThreads) {
  const std::string flags = "--optimizer muon --betas 0.8,0.9 --eval-every 2 --steps ";
  run(overfit(flags + "4 --out a"));
  run(overfit(flags + "2 --out b"));
  run("train --out b --resume --steps 4 --threads 2");
  remove(scratch_ / "b/checkpoint/step-00000002.ckpt");
  expect_same_run("a", "b");
}

TEST_F(Tuning, TheReportSetsTheModelsSideBySide) {
  model::Config config = test::small_config();
  config.activation = model::Activation::kReluSquared;
  config.layers = 1;
  scratch_.write("other.json", model::print_config(config));
  run(train("--out a --steps 1"));
  run(train("--out b --steps 1 --model other.json"));
  run("report a b");
  for (const char* row : {R"("differs"><th>hidden_act</th><td>silu</td><td>relu2</td>)",
                          R"("differs"><th>Parameters</th>)", R"(""><th>hidden_size</th>)"}) {
    EXPECT_TRUE(mentions(read("report.html"), row));
  }
  EXPECT_TRUE(mentions(run("export --model b --format llama2c --out b.bin", 2).err, "hidden_act"));
}

class Adapters : public Tuning {
 protected:
  Adapters() {
    run(train("--out base --steps 5"));
    run(
        overfit("--model base --lora-rank 3 --lora-alpha 7 --lora-targets up_proj,q_proj --steps 9 "
                "--out first"));
  }
};

TEST_F(Adapters, GoOnFromWhereTheyWereOnTheSameBase) {
  const std::string flags = "--model base --adapter first --data held.txt --resume --steps ";
  const Json result = json(overfit(flags + "4 --eval-every 2 --out a"));
  EXPECT_NEAR(result["initial_val_loss"].number(), held_loss("first"), 1e-5);
  EXPECT_LT(held_loss("a"), held_loss("first"));
  for (const char* folder : {"a/adapter/", "a/best/", "first/best/"}) {
    EXPECT_EQ(read(folder + std::string("adapter_config.json")),
              read("first/adapter/adapter_config.json"));
  }
  run(overfit(flags + "2 --eval-every 2 --out b"));
  run("train --out b --resume --steps 4 --threads 1");
  remove(scratch_ / "b/checkpoint/step-00000002.ckpt");
  expect_same_run("a", "b");

  const auto before = snapshot(scratch_.path());
  const std::pair<const char*, const char*> cases[] = {
      {"--out new --lora-rank 2", "--lora-rank: contradicts --adapter, which has 3"},
      {"--out new --lora-alpha 6", "which has 7"},
      {"--out new --lora-targets q_proj", "which has q_proj,up_proj"},
      {"--out new --model first", "is merged into first already"},
      {"--out new --model small.json", "--adapter: small.json has random weights"},
      {"--out first --overwrite", "which this command reads"},
      {"--out a --resume --data held.txt --adapter b", "with an --adapter of"},
  };
  for (const auto& [change, words] : cases) {
    EXPECT_TRUE(mentions(run(overfit("--model base --adapter first ") + change, 2).err, words));
  }
  EXPECT_TRUE(snapshot(scratch_.path()) == before);
}

TEST_F(Adapters, DropoutIsTheSameOnEveryDeviceAndOnlyInTrainingSteps) {
  std::string rows;
  for (int i = 0; i < 30; ++i)
    rows += fmt::format("{{\"text\": \"line {}{}\"}}\n", i % 7, std::string(i % 9, 's'));
  scratch_.write("rows.jsonl", rows);
  // These rows are packed, and share their beginnings.
  const std::string flags = train(
      "--model base --lora-rank 4 --data rows.jsonl --val-data rows.jsonl "
      "--precision fp32 "
      "--schedule constant --eval-every 3 --resume --batch-size 4 --steps 6 "
      "--lora-dropout 0.5 --out ");
  const auto last_norm = [&](const std::string& out, const std::string& more) {
    run(flags + out + more);
    return test::read_metrics(scratch_ / out).back()["grad_norm"].number();
  };
  const double norm = last_norm("a", "");
  EXPECT_GT(std::abs(last_norm("none", " --lora-dropout 0") - norm), 0.05 * norm);
  EXPECT_NEAR(last_norm("parts", " --batch-size 1 --accum 4 --recompute"), norm, 1e-4 * norm);
  EXPECT_NEAR(last_norm("emu", " --device emu"), norm, 0.02 * norm);
  EXPECT_NEAR(
      json("eval --model a --data rows.jsonl --seq-len 16 --precision fp32")["loss"].number(),
      validations("a").at(6), 1e-5);
  EXPECT_TRUE(mentions(read("a/adapter/adapter_config.json"), R"("lora_dropout": 0.5)"));

  run(flags + "b --steps 3");
  run("train --out b --resume --steps 6");
  remove(scratch_ / "b/checkpoint/step-00000003.ckpt");
  expect_same_run("a", "b");
  run(flags +
      "sampled --sample-every 6 --sample-prompt line --sample-temperature 0 --sample-tokens 9");
  EXPECT_EQ(
      json("watch sampled")["sample"]["text"].string(),
      json("generate --model a --prompt line --temperature 0 --max-tokens 9")["text"].string());
}

TEST_F(Adapters, WithoutMergingLeaveNoModelThatIsOutOfDate) {
  const std::string flags =
      "--model base --lora-rank 3 --lora-alpha 7 --lora-targets up_proj,q_proj ";
  run(overfit(flags + "--steps 9 --no-merge --out bare"));
  const std::string weights = "/adapter/adapter_model.safetensors";
  EXPECT_TRUE(read("bare" + weights) == read("first" + weights));
  run("train --out first --resume --steps 10 --no-merge");
  for (const char* out : {"bare", "first"}) {
    EXPECT_FALSE(exists(scratch_ / out / "model.safetensors"));
    EXPECT_FALSE(exists(scratch_ / out / "config.json"));
  }
  EXPECT_TRUE(mentions(run("generate --model bare", 2).err, "this as --adapter"));
  run("generate --model base --adapter bare --max-tokens 1");
  EXPECT_TRUE(mentions(run(train("--out new --no-merge"), 2).err, "no effect without LoRA"));
}

}  // namespace
}  // namespace propane::cli
