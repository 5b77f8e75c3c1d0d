// A run's folder from the outside: what resuming keeps, and what saving replaces.
#include "cli/training.h"

namespace propane::cli {
namespace {

namespace fs = std::filesystem;

class Runs : public Training {
 protected:
  void write_rows() {
    std::string rows;
    for (int i = 0; i < 20; ++i) {
      rows +=
          fmt::format(R"({{"prompt": "{0} times {0} is ", "completion": "{1}"}})", i, i * i) + "\n";
    }
    scratch_.write("rows.jsonl", rows);
  }

  // As if the run had been killed after its first save.
  void copy_start(const char* from, const char* to) {
    fs::copy(scratch_ / from, scratch_ / to, fs::copy_options::recursive);
    remove(scratch_ / to / "checkpoint/step-00000008.ckpt");
  }
};

TEST_F(Runs, FlagsThatAreLeftOutOnResumingAreTheRunsOwn) {
  write_rows();
  run(train("--out base --steps 1"));
  scratch_.write("t.jinja",
                 "{% for m in messages %}{{ m.role }}:{{ m.content }};{% endfor %}"
                 "{{ 'assistant:' if add_generation_prompt }}");
  for (const std::string flags :
       {"--model small.json --data story.txt --seq-len 12 --no-shuffle --residual-scale 0.5 "
        "--schedule constant --device emu --chip m1 --sample-every 3 --sample-tokens 2",
        "--model base --data rows.jsonl --mask-prompt --chat-template t.jinja --lora-rank 2 "
        "--lora-alpha 3 --lora-targets q_proj,up_proj --precision fp32 --tokenizer bytes"}) {
    for (const char* out : {"a", "b"}) remove_all(scratch_ / out);
    run("train --out a --threads 1 --steps 8 --save-every 5 --eval-every 3 --lr 0.003 --warmup 6 "
        "--batch-size 1 --accum 3 --seed 4 --weight-decay 0.3 --clip 0.5 --val-fraction 0.2 " +
        flags);
    copy_start("a", "b");
    EXPECT_TRUE(mentions(run("train --out b --threads 1 --resume").err, "resuming after step 5"));
    expect_same_run("a", "b");
  }
}

TEST_F(Runs, AFlagThatIsGivenOutranksTheRunsOwn) {
  run(train("--out run --steps 2 --sample-every 1 --sample-tokens 2"));
  const Json result =
      json("train --out run --resume --epochs 1 --lr 0.5 --warmup 99 --sample-every 0");
  EXPECT_EQ(result["steps"].integer(), 25);
  const Json last = test::read_metrics(scratch_ / "run").back();
  EXPECT_NEAR(last["lr"].number(), 0.5 * 25 / 99, 1e-9);
  EXPECT_TRUE(last["sample"].is_absent());
}

TEST_F(Runs, AnAbsolutePathIsNotKeptAndSoIsAskedFor) {
  const std::string data = " --data " + (scratch_ / "story.txt").string();
  run(train("--out run --steps 2" + data));
  for (const auto& [name, contents] : snapshot(scratch_ / "run")) {
    EXPECT_EQ(contents.find(scratch_.path().string()), std::string::npos) << name;
  }
  EXPECT_TRUE(mentions(run("train --out run --resume --steps 3", 2).err, "give --data again"));
  run("train --out run --resume --steps 3" + data);
}

TEST_F(Runs, TheOldModelStaysUntilTheNewOneIsSaved) {
  run(train("--out run --steps 2"));
  const std::string old = test::read(scratch_ / "run/model.safetensors");
  EXPECT_TRUE(mentions(run(train("--out run --overwrite --lr 1e30"), 2).err, "start again"));
  EXPECT_TRUE(test::read(scratch_ / "run/model.safetensors") == old);
  run("eval --model run --data story.txt --seq-len 16");
  run(train("--out run --resume --steps 3"));
  run(train("--out fresh --steps 3"));
  expect_same_run("run", "fresh");
}

TEST_F(Runs, NothingOfAnotherModelIsLeftToBeLoaded) {
  for (const std::string& command :
       {train("--steps 1"), std::string("export --model small.json --format hf")}) {
    for (const char* other : {"model.safetensors.index.json", "model-00001-of-00002.safetensors",
                              "pytorch_model.bin", "adapter_config.json", "generation_config.json",
                              "additional_chat_templates/tool_use.jinja"}) {
      remove_all(scratch_ / "out");
      const fs::path file = scratch_.write(fs::path("out") / other, "{}");
      const fs::path notes = scratch_.write("out/notes.txt", "mine");
      EXPECT_TRUE(mentions(run(command + " --out out", 2).err, "--overwrite")) << other;
      run(command + " --out out --overwrite");
      EXPECT_FALSE(exists(file)) << other;
      EXPECT_TRUE(exists(notes));
    }
  }
}

TEST_F(Runs, NoInputIsDeleted) {
  scratch_.write("out/merges.txt", test::read(scratch_ / "story.txt"));
  fs::create_directory(scratch_ / "texts");
  fs::create_symlink("../out/merges.txt", scratch_ / "texts/a.txt");
  for (const std::string data : {"out/merges.txt", "texts"}) {
    EXPECT_TRUE(
        mentions(run(train("--out out --overwrite --data " + data), 2).err, "would overwrite"));
  }
}

TEST_F(Runs, ALiveRunKeepsItsFolderUnderAnyName) {
  test::Process first(scratch_.path(), train("--out run --steps 1000000000 --save-every 0"));
  wait_for_log(first, "run", 0);
  const std::string command = "export --model small.json --format hf --overwrite --out ";
  EXPECT_TRUE(mentions(run(command + "run", 2).err, "another run is writing"));
  rename(scratch_ / "run", scratch_ / "moved");
  run(train("--out run --steps 1"));
  const auto second = snapshot(scratch_ / "run");
  first.send(SIGINT);
  EXPECT_EQ(first.wait().status, 130);
  EXPECT_TRUE(snapshot(scratch_ / "run") == second);
  EXPECT_TRUE(exists(scratch_ / "moved/model.safetensors"));
  EXPECT_TRUE(mentions(run(command + "moved", 2).err, "holds a run"));
  for (const char* part : {"moved/best/", "moved/adapter"})
    EXPECT_TRUE(mentions(run(command + part, 2).err, "is a part of the run"));
}

TEST_F(Runs, WhatAKilledWriterLeftIsRemoved) {
  scratch_.write(".propane-abcdef/new/model.safetensors", "torn");
  run("export --model small.json --format hf --out model");
  EXPECT_FALSE(exists(scratch_ / ".propane-abcdef"));
}

// The fixtures are step 5 of these very runs, as version 1 of the format saved it, and the losses
// are those that it gave for step 6. Never make them again.
TEST_F(Runs, ThoseOfVersionOneResumeToTheSameLosses) {
  write_rows();
  scratch_.write("least.json", R"({"model_type": "llama", "vocab_size": 128, "hidden_size": 4,
      "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 2,
      "tie_word_embeddings": true})");
  const struct {
    const char* file;
    const char* flags;
    double grad_norm;
    double val_loss;
  } cases[] = {
      {"version1.ckpt", "--data story.txt", 0.7211583, 4.7267297},
      {"version1-lora.ckpt", "--data story.txt", 0.02879241, 4.8568401},
      // Its last rows were held out, and its longer ones cut.
      {"version1-rows.ckpt", "--data rows.jsonl --mask-prompt", 1.5617677, 4.9562294},
  };
  for (const auto& each : cases) {
    remove_all(scratch_ / "run");
    scratch_.write("run/checkpoint/step-00000005.ckpt",
                   test::read(fs::path(PROPANE_SOURCE_DIR "/tests/fixtures") / each.file));
    const std::string flags =
        "train --model least.json --device cpu --precision fp32 --batch-size 2 --resume --out run ";
    EXPECT_TRUE(mentions(run(flags + each.flags + " --optimizer muon", 2).err, R"(was "adamw")"));
    run(flags + each.flags);
    const Json resumed = test::read_metrics(scratch_ / "run").at(0);
    EXPECT_EQ(resumed["step"].integer(), 6) << each.file;
    EXPECT_NEAR(resumed["val_loss"].number(), each.val_loss, 1e-5) << each.file;
    EXPECT_NEAR(resumed["grad_norm"].number(), each.grad_norm, 1e-4 * each.grad_norm) << each.file;
    run("train --resume --out run --steps 7");  // Its new checkpoint keeps the old rules.
  }
}

}  // namespace
}  // namespace propane::cli
