// The program from the outside: train, eval, generate and tokenize.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "cli/training.h"
#include "formats/safetensors.h"

namespace propane::cli {
namespace {

TEST_F(Training, LearnsAndTheOtherCommandsReadTheResult) {
  const Json result = json(train("--out run --steps 200 --eval-every 150 --warmup 10"));
  EXPECT_EQ(result["steps"].integer(), 200);
  EXPECT_EQ(result["device"].string(), "cpu");
  EXPECT_LT(result["val_loss"].number(), 1.5);

  const std::vector<Json> lines = test::read_metrics(scratch_ / "run");
  ASSERT_EQ(lines.size(), 200);
  EXPECT_NEAR(lines[0]["loss"].number(), std::log(256), 0.1);
  EXPECT_EQ(lines[0]["lr"].number(), 0.001);
  EXPECT_GT(lines[0]["tokens_per_s"].number(), 0);
  EXPECT_EQ(lines.back()["val_loss"].dump(), result["val_loss"].dump());
  for (const Json& line : lines) {
    const int64_t step = line["step"].integer();
    EXPECT_EQ(!line["val_loss"].is_absent(), step == 150 || step == 200) << step;
  }

  const std::string story = test::read(scratch_ / "story.txt");
  scratch_.write("tail.txt", story.substr(story.size() * 9 / 10));
  const Json scored = json("eval --model run --data tail.txt --seq-len 16 --batch-size 3");
  EXPECT_EQ(scored["tokens"].integer(), 80);
  EXPECT_NEAR(scored["loss"].number(), result["val_loss"].number(), 1e-3);

  const std::string generate = "generate --model run --prompt stor --max-tokens 7 --temperature 0";
  EXPECT_EQ(json(generate)["text"].string(), "y\nline ");
  EXPECT_EQ(run(generate).out, "story\nline \n");
  scratch_.write("word.txt", "né\r\n");
  EXPECT_EQ(json("tokenize --model run word.txt")["ids"].dump(), "[110,195,169,13,10]");
}

TEST_F(Training, AnEpochIsEveryWindowOnce) {
  scratch_.write("short.txt", std::string(7 * 16 + 1, 'a'));
  const Json result =
      json(train("--out run --data short.txt --epochs 3 --accum 2 --val-fraction 0"));
  EXPECT_EQ(result["steps"].integer(), 6);  // 21 rows, 4 a step.
  EXPECT_TRUE(result["val_loss"].is_null());
}

TEST_F(Training, FineTuningStartsFromTheModelAndCarriesItsTokenizer) {
  run(train("--out base --steps 20"));
  const std::string foreign = R"({"model": {"type": "Unigram"}})";
  scratch_.write("base/tokenizer.json", foreign);
  scratch_.write("ids.bin", std::string("a\0b\0c\0d\0e\0", 10));
  const auto before = snapshot(scratch_ / "base");

  const std::string flags = "--model base --data ids.bin --seq-len 4 --precision fp32";
  const Json tuned =
      json(train(flags + " --out tuned --steps 1 --val-fraction 0 --residual-scale 0.3"));
  EXPECT_NEAR(tuned["loss"].number(), json("eval " + flags)["loss"].number(), 1e-4);
  EXPECT_EQ(test::read(scratch_ / "tuned/tokenizer.json"), foreign);
  EXPECT_TRUE(snapshot(scratch_ / "base") == before);
  EXPECT_TRUE(mentions(run(train("--model base --out x"), 2).err, "has only BPE"));
}

TEST_F(Training, BadInputExitsTwoAndChangesNothing) {
  run(train("--out old --steps 2"));
  scratch_.write("empty.txt", "");
  scratch_.write("short.txt", std::string(16, 'a'));
  scratch_.write("barely.txt", std::string(17, 'a'));
  scratch_.write("other.txt", std::string(400, 'a'));
  scratch_.write("odd.bin", "abc");
  scratch_.write("wide.bin", std::string(400, 'a'));
  scratch_.write("texts/a.txt", std::string(400, 'a'));
  model::Config config = test::small_config();
  config.heads = 10;
  scratch_.write("heads.json", model::print_config(config));
  config = test::small_config();
  config.dim = config.hidden = 1 << 18;
  config.layers = 1000;
  scratch_.write("huge.json", model::print_config(config));
  const auto before = snapshot(scratch_.path());

  const std::pair<std::string, const char*> cases[] = {
      {train("--out new --data absent.txt"), "absent.txt: does not exist"},
      {train("--out new --data empty.txt"), "empty.txt: is empty"},
      {train("--out new --data short.txt"), "short.txt: has 16 tokens, too few for one window"},
      {train("--out new --data barely.txt"), "--val-fraction 0.1 leaves 15 tokens"},
      {train("--out new --data odd.bin"), "odd.bin: has an odd byte count"},
      {train("--out new --data wide.bin"), "wide.bin: token 24929 at index 0 is outside"},
      {train("--out new --model heads.json"), "heads.json: num_attention_heads is 10"},
      {train("--out new --model huge.json"), "GB of memory"},
      {train("--out new --model tinny"), "choose from tiny"},
      {train("--out new --model owner/name"), "HF_HUB_OFFLINE is set"},
      {train("--out new --model texts"), "texts: has no config.json"},
      {train("--out new --tokenizer small.json"), "not a tokenizer"},
      {train("--out new --stpes 3"), "did you mean --steps"},
      {train("--output new"), "did you mean --out?"},
      {train("--out --resume"), "--out: has no value, since --resume is a flag"},
      {train("--out --steps=3"), "--out: has no value, since --steps=3 is a flag"},
      {train("--out --help"), "--out: has no value, since --help is a flag"},
      {train("--out"), "--out: 1 required PATH missing"},
      {train("--out= --resume"), "--out: is empty"},
      {train("--out new --resume true"), "give a switch no value"},
      {"generate --model old --prompt Once upon", "spaces in quotes"},
      {"generate --model gpt2", "hub name in full"},
      {"export --model old --out old.gguf", "--format is required; see `propane export"},
      {"bench", "`propane bench` needs a command (peak, "},
      {"--json watch old", "--json: is not a flag of `propane`"},
      {train("--out new --steps 0"), "--steps: '0' is not allowed"},
      {train("--out new --batch-size 65536 --seq-len 512"), "--accum makes up"},
      {train("--out new --lr nan"), "--lr"},
      {train("--out new --chip m9"), "m9"},
      {train("--out new --steps 3 --epochs 1"), "contradict"},
      {train("--out new --loss-scale 1000"), "such as 1024"},
      {train("--out new --lora-rank -1"), "--lora-rank"},
      {train("--out new --lora-alpha 16"), "add --lora-rank"},
      {train("--out new --lora-targets q_proj"), "add --lora-rank"},
      {train("--out new --lora-rank 2 --lora-targets ,"), "--lora-targets: is empty"},
      {train("--out new --lora-rank 2"), "has random weights, which LoRA would leave"},
      {train("--out new --lora-rank 2 --model tiny"), "has random weights"},
      {"train --model tiny --out new --resume", "--data: is required"},
      {train("--out new --separator ---"), "story.txt has no '---'"},
      {train("--out new --model old --lora-rank 2 --lora-targets q_proj,c_attn"),
       "'c_attn'; choose from q_proj, k_proj, v_proj, o_proj, gate_proj, up_proj, down_proj"},
      {train("--out new --lora-rank 2 --residual-scale 0.5"), "--lora-rank freezes"},
      {train("--out old --resume --lora-rank 2"), "--lora-rank was 0 and is now 2"},
      {train("--out new --sample-prompt a"), "add --sample-every"},
      {train("--out new --sample-every 1 --sample-prompt caf\xE9"), "--sample-prompt: is not"},
      {train("--out new --sample-every 1 --sample-prompt " + std::string(17, 'a')), "shorten it"},
      {"watch new", "new: does not exist"},
      {"watch story.txt --follow", "story.txt: is not a folder"},
      {"report old texts", "texts: has no metrics.jsonl"},
      {"report old --out story.txt", "is some other file"},
      {train("--out story.txt"), "story.txt: is not a folder"},
      {train("--out story.txt/run"), "cannot be made a folder"},
      {train("--out texts/run --data texts"), "is inside --data"},
      {train("--out old"), "add --resume"},
      {train("--out old --overwrite --data empty.txt"), "is empty"},
      {train("--out old --overwrite --model ./old/"), "which this command reads"},
      {train("--out old --overwrite --model old/config.json"), "which this command reads"},
      {train("--out old --resume --steps 1"), "is at step 2"},
      {train("--out old --resume --data other.txt"), "--data was"},
      {train("--out old --resume --seq-len 8"), "--seq-len was 16 and is now 8"},
      {train("--out old --resume --model tiny"), "hidden_size was 24 and is now 128"},
      {"eval --model old --data short.txt --seq-len 16", "too few for one window"},
      {"generate --model old --temperature -1", "--temperature"},
      {"generate --model old --prompt caf\xE9", "--prompt: is not UTF-8"},
      {"generate --model old --top-p 1.5", "--top-p"},
      {"generate --model old --stop caf\xE9", "--stop: is not UTF-8"},
      {"generate --model old --prompt abcdef --context 5", "has 6 tokens, and --context is 5"},
      {"generate --model old --adapter old", "is no folder with an adapter_config.json"},
      {"generate --model old --prefill-device ane --decode-device emu", "cannot share a cache"},
      {"generate --model old --decode-device gpu", "--decode-device"},
      {"chat --model old", "has no chat template"},
      {"tokenize story.txt", "--model: is required"},
  };
  for (const auto& [arguments, words] : cases) {
    const test::Exit exit = run(arguments, 2);
    EXPECT_TRUE(mentions(exit.err, words));
    EXPECT_EQ(exit.out, "") << arguments;
    ASSERT_TRUE(snapshot(scratch_.path()) == before) << arguments;
  }
}

TEST_F(Training, FineTuningTakesThreeEpochs) {
  EXPECT_TRUE(mentions(run(train("--out a --steps 2 --warmup 3")).err, "without reaching --lr"));
  scratch_.write("five.txt", "abcdefghijk");  // Five windows, and two a step.
  const std::string flags = "--data five.txt --seq-len 2 --val-fraction 0 ";
  EXPECT_EQ(json(train(flags + "--model a --out b"))["steps"].integer(), 8);
  EXPECT_EQ(json(train(flags + "--model a --lora-rank 1 --out c"))["steps"].integer(), 8);
  EXPECT_EQ(json(train(flags + "--out d"))["steps"].integer(), 1000);
}

TEST_F(Training, AnAdapterGivenAsTheModelIsNamedAsOne) {
  run(train("--out base --steps 1"));
  run(train("--model base --out run --steps 1 --lora-rank 1"));
  EXPECT_TRUE(mentions(run("generate --model run/adapter", 2).err, "this as --adapter"));
}

TEST_F(Training, HelpIsAlsoACommand) {
  EXPECT_EQ(run("help").out, run("--help").out);
  EXPECT_EQ(run("help mil check").out, run("mil check --help").out);
  EXPECT_TRUE(mentions(run("mil help check").out, "propane mil check [OPTIONS] FILE\n"));
}

TEST_F(Training, AValueMayBeEmptyOrLookLikeAFlag) {
  const auto prompt_of = [&](const std::string& flag) {
    return json("generate --model small.json " + flag + " --max-tokens 1")["prompt_ids"].dump();
  };
  EXPECT_EQ(prompt_of("--prompt=--json"), "[45,45,106,115,111,110]");
  EXPECT_EQ(prompt_of("--prompt --x"), "[45,45,120]");
  EXPECT_EQ(prompt_of("--prompt help"), "[104,101,108,112]");
  EXPECT_EQ(prompt_of("--prompt="), "[10]");
}

TEST_F(Training, OverwritingEqualsStartingAfresh) {
  run(train("--out a --steps 9 --save-every 2 --seed 1"));
  run(train("--out a --steps 3 --overwrite"));
  run(train("--out b --steps 3"));
  expect_same_run("a", "b");
}

TEST_F(Training, SigkillAtAnyMomentChangesNothingInTheEnd) {
  expect_kills_to_change_nothing("--sample-every 7 --sample-tokens 4 ");
}

TEST_F(Training, NorDoesItOnRowsThatArePacked) {
  std::string rows;
  for (int i = 0; i < 30; ++i)
    rows += fmt::format("{{\"text\": \"row {}{}\"}}\n", i % 7, std::string(i % 11, 'a'));
  scratch_.write("rows.jsonl", rows);
  expect_kills_to_change_nothing("--data rows.jsonl ");
}

TEST_F(Training, WeightsThatOutgrowTheEnginesScalesGetNewOnes) {
  // One gain is so large that the proof of the projections after it has the least room.
  run(train("--out base --steps 1"));
  std::string file = test::read(scratch_ / "base/model.safetensors");
  const formats::Safetensors parsed(std::as_bytes(std::span(file)), "");
  const Bytes gain = parsed.tensors().at("model.layers.1.post_attention_layernorm.weight").data;
  file.replace(reinterpret_cast<const char*>(gain.data()) - file.data(), sizeof(float),
               test::raw(std::vector{60.0F}));
  scratch_.write("base/model.safetensors", file);

  // The adapter grows fast, but adds so little that the activations stay in range.
  const std::string flags =
      "--model base --device emu --lora-rank 2 --lora-alpha 0.01 --lora-targets up_proj --lr 0.5 "
      "--schedule constant --weight-decay 0 --eval-every 1 --resume --steps ";
  EXPECT_TRUE(mentions(run(train(flags + "9 --out a")).err, "compiling anew"));
  for (int steps = 1; steps <= 9; ++steps) run(train(flags + fmt::format("{} --out b", steps)));
  EXPECT_EQ(test::timeless_metrics(scratch_ / "a"), test::timeless_metrics(scratch_ / "b"));
  EXPECT_TRUE(test::read(scratch_ / "a/model.safetensors") ==
              test::read(scratch_ / "b/model.safetensors"));
  EXPECT_TRUE(mentions(run(train(flags + "3 --lr 1e25 --out c"), 2).err, "too large"));
}

TEST_F(Training, ASignalSavesAndExits130) {
  const std::string flags = "--schedule constant --save-every 0 --eval-every 0 --steps ";
  for (const int signal : {SIGINT, SIGTERM}) {
    remove_all(scratch_ / "a");
    test::Process process(scratch_.path(), train(flags + "1000000000 --out a --json"));
    wait_for_log(process, "a", 500);
    // Many, so that some land inside a GEMM and some inside the save.
    while (process.running()) process.send(signal);
    const test::Exit exit = process.wait();
    ASSERT_EQ(exit.status, 130) << exit.err;
    const int64_t step = Json::parse(exit.out, "", "")["steps"].integer();
    EXPECT_EQ(std::ssize(test::read_metrics(scratch_ / "a")), step);

    const std::string rest = flags + to_json(step + 2);
    const test::Exit resumed = run(train(rest + " --out a --resume"));
    EXPECT_TRUE(mentions(resumed.err, fmt::format("resuming after step {}\n", step)));
    run(train(rest + " --out b --overwrite"));
    remove(scratch_ / fmt::format("a/checkpoint/step-{:08}.ckpt", step));
    expect_same_run("a", "b");
  }
}

TEST_F(Training, AFullDiskLeavesThePreviousCheckpointWhole) {
  const std::string flags = "--schedule constant --save-every 3 --eval-every 3 --resume --steps ";
  run(train(flags + "6 --out a"));
  auto before = snapshot(scratch_ / "a");
  // Full in the log, and then in the checkpoint.
  for (const rlim_t limit : {before["metrics.jsonl"].size() + 200, size_t{50'000}}) {
    const test::Exit exit =
        test::Process(scratch_.path(), train(flags + "9 --out a"), {.file_size_limit = limit})
            .wait();
    EXPECT_EQ(exit.status, 2);
    EXPECT_TRUE(mentions(exit.err, "free some disk space"));
    auto after = snapshot(scratch_ / "a");
    EXPECT_EQ(json("watch a")["state"].string(), "failed");
    for (const char* name : {"metrics.jsonl", "propane-run.json"}) after[name] = before[name];
    EXPECT_TRUE(after == before);
  }
  run(train(flags + "9 --out a"));
  run(train(flags + "6 --out b"));
  run(train(flags + "9 --out b"));
  expect_same_run("a", "b");
}

TEST_F(Training, TheEmulatorResumesWithItsLossScale) {
  const std::string flags =
      "--device emu --schedule constant --val-fraction 0 --save-every 10 "
      "--loss-scale 256 --resume --steps ";
  run(train(flags + "20 --out a"));
  run(train(flags + "10 --out b"));
  EXPECT_EQ(json(train(flags + "20 --out b"))["device"].string(), "emu");
  EXPECT_EQ(test::timeless_metrics(scratch_ / "a"), test::timeless_metrics(scratch_ / "b"));
  const char* last = "checkpoint/step-00000020.ckpt";
  EXPECT_TRUE(test::read(scratch_ / "a" / last) == test::read(scratch_ / "b" / last));
  EXPECT_EQ(test::read_metrics(scratch_ / "b").back()["loss_scale"].number(), 512);
}

TEST_F(Training, ResumingWithAnotherTokenizerIsRefusedByName) {
  run(train("--out run --steps 1"));
  scratch_.write("other/tokenizer.json", test::read(scratch_ / "run/tokenizer.json") + "\n");
  EXPECT_TRUE(mentions(run(train("--out run --steps 2 --resume --tokenizer other"), 2).err,
                       R"(--tokenizer was "bytes" and is now)"));
}

TEST_F(Training, ASecondRunCannotWriteToALiveOnesFolder) {
  test::Process first(scratch_.path(), train("--out run --steps 1000000000"));
  wait_for_log(first, "run", 0);
  for (const std::string flag : {"--resume", "--overwrite"}) {
    EXPECT_TRUE(mentions(run(train("--out run " + flag), 2).err, "another run is writing"));
  }
  EXPECT_TRUE(first.running());
}

#if defined(__linux__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
using SlowTraining = Training;

TEST_F(SlowTraining, MemoryAndDescriptorsAreFlatOverTenThousandSteps) {
  model::Config config = test::small_config();
  config.layers = 1;
  scratch_.write("least.json", model::print_config(config));
  run("export --model least.json --format hf --out least");
  for (const std::string flags : {"--device cpu", "--device emu --lora-rank 2"}) {
    remove_all(scratch_ / "run");
    test::Process process(
        scratch_.path(),
        train(flags + " --model least --out run --steps 10000 --batch-size 1 --lr 0.001 "
                      "--save-every 50 --eval-every 20 --sample-every 50 --sample-tokens 4"));
    std::vector<int64_t> counts;
    for (wait_for_log(process, "run", 0); process.running(); std::this_thread::sleep_for(5ms)) {
      std::error_code ended;
      int64_t count = 0;
      for (std::filesystem::directory_iterator fd(fmt::format("/proc/{}/fd", process.id()), ended);
           fd != std::filesystem::directory_iterator(); fd.increment(ended)) {
        ++count;
      }
      counts.push_back(count);
    }
    ASSERT_EQ(process.wait().status, 0) << flags;
    // A save has two locks, a file and a folder open. One left open at each would make 200.
    EXPECT_LE(std::ranges::max(counts), counts.at(0) + 4) << flags;

    const std::vector<Json> lines = test::read_metrics(scratch_ / "run");
    ASSERT_EQ(lines.size(), 10000);
    const auto peak = [&](int step) { return lines[step - 1]["peak_memory_bytes"].integer(); };
    EXPECT_LE(peak(10000) - peak(1000), 256 << 10) << flags;  // Under 30 bytes a step.
  }
}
#endif

TEST_F(Training, DivergenceStopsTheRunAndSavesNothing) {
  EXPECT_TRUE(mentions(run(train("--out run --steps 50 --lr 1e30"), 2).err, "diverged"));
  EXPECT_FALSE(exists(scratch_ / "run/model.safetensors"));
}

class Lora : public Training {
 protected:
  Lora() {
    model::Config config = test::small_config();
    config.init_std = 0.3F;  // The classifier stays frozen, and small weights would cap its logits.
    scratch_.write("lively.json", model::print_config(config));
    run(train("--model lively.json --out base --steps 5"));
  }

  static std::string tune(const std::string& flags) {
    return train("--model base --lora-rank 3 --precision fp32 " + flags);
  }

  double loss_of(const std::string& model) {
    return json("eval --data story.txt --seq-len 16 --precision fp32 --model " + model)["loss"]
        .number();
  }

  // Each step takes all the rows that loss_of() reads.
  double last_loss(const std::string& flags) {
    const auto rows = (std::ssize(test::read(scratch_ / "story.txt")) - 1) / 16;
    run(tune(fmt::format("--val-fraction 0 --no-shuffle --batch-size {} {}", rows, flags)));
    return test::read_metrics(scratch_ / "run").back()["loss"].number();
  }
};

TEST_F(Lora, StartsAtTheBaseAndMergesIntoWhatItHasLearned) {
  const auto before = snapshot(scratch_ / "base");
  const std::string flags = "--out run --resume --schedule constant --lora-alpha 5 --steps ";
  const double start = loss_of("base");
  EXPECT_NEAR(last_loss(flags + "1"), start, 1e-5);
  last_loss(flags + "12 --save-every 5");
  const double merged = loss_of("run");
  EXPECT_LT(merged, start - 0.5);
  EXPECT_NEAR(last_loss(flags + "13"), merged, 1e-5);
  EXPECT_TRUE(snapshot(scratch_ / "base") == before);
}

TEST_F(Lora, ASampleIsWhatTheSavedModelWritesAndChangesNoByte) {
  for (const std::string flags : {"--lora-rank 0", "--device cpu", "--device emu"}) {
    run(tune(flags + " --steps 12 --overwrite --out a"));
    const test::Exit sampled =
        run(tune(flags + " --steps 12 --overwrite --out b --sample-every 5 --sample-prompt \x1blin "
                         "--sample-tokens 20 --sample-temperature 0"));
    EXPECT_TRUE(mentions(sampled.err, "sample at step 10: \\x1blin"));
    EXPECT_FALSE(mentions(sampled.err, "\x1b"));
    auto files = snapshot(scratch_ / "b");
    for (const char* name : {"metrics.jsonl", "propane-run.json"})
      files[name] = test::read(scratch_ / "a" / name);
    EXPECT_TRUE(files == snapshot(scratch_ / "a")) << flags;
    const Json written = json(
        "generate --model b --prompt \x1blin --max-tokens 20 --context 16 "
        "--temperature 0 --precision fp32 --threads 1");
    EXPECT_EQ(json("watch b")["sample"]["text"].string(), written["text"].string()) << flags;
  }
}

TEST_F(Training, WatchAndReportTellHowRunsEnded) {
  const Json result = json(train("--out done --steps 4 --eval-every 2"));
  test::Process process(scratch_.path(), train("--out killed --steps 1000000000"));
  wait_for_log(process, "killed", 500);
  EXPECT_GT(json("watch killed")["seconds_left"].number(), 0);
  test::Process watcher(scratch_.path(), "watch killed");
  process.send(SIGKILL);
  EXPECT_TRUE(mentions(watcher.wait().out, "killed: killed\n"));
  EXPECT_TRUE(mentions(run("watch done").out, "step 4/4  loss"));

  const std::vector<Json> runs = json("report done killed/ --out out/page.html")["runs"].items();
  ASSERT_EQ(runs.size(), 2);
  EXPECT_EQ(runs[0]["state"].string(), "finished");
  EXPECT_EQ(runs[0]["val_loss"].dump(), result["val_loss"].dump());
  EXPECT_EQ(runs[0]["settings"]["lr"].string(), "0.01");
  EXPECT_GT(runs[0]["peak_memory_bytes"].integer(), 0);
  EXPECT_EQ(runs[1]["state"].string(), "killed");
  EXPECT_TRUE(
      mentions(test::read(scratch_ / "out/page.html"), R"(<tr class="differs"><th>--steps)"));
}

TEST_F(Lora, SavesOnlyItsTargets) {
  run(tune("--out run --steps 2 --lora-targets v_proj,q_proj,v_proj"));
  const Json config = Json::parse(test::read(scratch_ / "run/adapter/adapter_config.json"), "", "");
  EXPECT_EQ(config["r"].integer(), 3);
  EXPECT_EQ(config["lora_alpha"].integer(), 6);
  EXPECT_EQ(config["target_modules"].dump(), R"(["q_proj","v_proj"])");
  EXPECT_EQ(config["base_model_name_or_path"].string(), canonical(scratch_ / "base").string());

  const auto tensors = [&](const char* file, size_t skip = 0, size_t drop = 0) {
    const std::string bytes = test::read(scratch_ / file);
    const formats::Safetensors parsed(
        std::as_bytes(std::span(bytes)).subspan(skip, bytes.size() - skip - drop), file);
    std::map<std::string, std::string> found;
    for (const auto& [name, tensor] : parsed.tensors()) found[name] = test::raw(tensor.data);
    return found;
  };
  const auto base = tensors("base/model.safetensors");
  for (const auto& [name, values] : tensors("run/model.safetensors")) {
    const bool adapted = name.ends_with("q_proj.weight") || name.ends_with("v_proj.weight");
    EXPECT_EQ(values != base.at(name), adapted) << name;
  }
  const auto adapter = tensors("run/adapter/adapter_model.safetensors");
  EXPECT_EQ(adapter.size(), 8);
  EXPECT_EQ(adapter.at("base_model.model.model.layers.1.self_attn.v_proj.lora_B.weight").size(),
            sizeof(float) * 12 * 3);

  const char* checkpoint = "run/checkpoint/step-00000002.ckpt";
  uint32_t header_bytes = 0;
  std::memcpy(&header_bytes, &test::read(scratch_ / checkpoint)[12], sizeof(header_bytes));
  const auto saved = tensors(checkpoint, 16 + header_bytes, 8);
  EXPECT_EQ(saved.size(), 3 * adapter.size());
  for (const auto& [name, values] : saved) EXPECT_TRUE(mentions(name, ".lora_"));
}

TEST_F(Lora, ResumesOnlyTheSameAdaptersOnTheSameBase) {
  const std::string flags = "--out run --resume --steps 2 --lora-targets q_proj,up_proj ";
  run(tune(flags + "--steps 1"));
  run(train("--model lively.json --out other --steps 6"));
  const auto before = snapshot(scratch_.path());
  const std::pair<const char*, const char*> cases[] = {
      {"--lora-rank 4", "--lora-rank was 3 and is now 4"},
      {"--lora-alpha 1", "--lora-alpha was 6.0 and is now 1.0"},
      {"--lora-targets q_proj", R"(--lora-targets was ["q_proj","up_proj"] and is now ["q_proj"])"},
      {"--model other", "--model was"},
      {"--lora-rank 0", "has no effect without LoRA"},
      {"--out base", "which this command reads"},
  };
  for (const auto& [change, words] : cases) {
    EXPECT_TRUE(mentions(run(tune(flags + change), 2).err, words));
  }
  EXPECT_TRUE(mentions(run(train("--model base --out run --resume --lora-rank 0"), 2).err,
                       "--lora-rank was 3 and is now 0"));
  EXPECT_TRUE(snapshot(scratch_.path()) == before);
  run(tune(flags + "--lora-targets up_proj,q_proj --lora-alpha 6 --recompute"));
}

TEST_F(Lora, SigkillAtAnyMomentChangesNothingInTheEnd) {
  expect_kills_to_change_nothing("--model base --lora-rank 3 ");
}

TEST_F(Lora, AKillLeavesAModelAndASignalBringsItUpToDate) {
  const std::string flags = "--schedule constant --save-every 1 --val-fraction 0 --resume --steps ";
  for (const int signal : {SIGKILL, SIGINT}) {
    remove_all(scratch_ / "a");
    test::Process process(scratch_.path(), tune(flags + "1000000000 --out a"));
    wait_for_log(process, "a", 1000);
    process.send(signal);
    EXPECT_EQ(process.wait().status, signal == SIGINT ? 130 : -SIGKILL);
    EXPECT_NE(loss_of("a"), loss_of("base"));
  }
  run(tune(flags + to_json(test::read_metrics(scratch_ / "a").size()) + " --out b"));
  for (const char* file : {"model.safetensors", "adapter/adapter_model.safetensors"}) {
    EXPECT_TRUE(test::read(scratch_ / "a" / file) == test::read(scratch_ / "b" / file)) << file;
  }
}

TEST_F(Lora, ABaseThatIsWrittenOverIsNotMerged) {
  test::Process process(scratch_.path(), tune("--out run --steps 1000000000 --save-every 0"));
  wait_for_log(process, "run", 0);
  std::ofstream(scratch_ / "base/model.safetensors", std::ios::app) << ' ';
  process.send(SIGINT);
  const test::Exit exit = process.wait();
  EXPECT_EQ(exit.status, 2);
  EXPECT_TRUE(mentions(exit.err, "was changed during the run"));
  EXPECT_FALSE(exists(scratch_ / "run/model.safetensors"));
  EXPECT_FALSE(std::filesystem::is_empty(scratch_ / "run/checkpoint"));
}

TEST_F(Lora, EverySaveMergesTheAdapter) {
  const std::string flags = "--schedule constant --save-every 2 --out ";
  test::Process process(scratch_.path(), tune(flags + "a --steps 1000000000"));
  wait_for_log(process, "a", 3000);
  process.send(SIGKILL);
  process.wait();
  // The kill may have come within a save.
  const auto last = std::ssize(test::read_metrics(scratch_ / "a")) / 2 * 2;
  std::vector<std::string> newest;
  for (const int64_t step : {last - 2, last}) {
    run(tune(fmt::format("{}b --resume --steps {}", flags, step)));
    newest.push_back(test::read(scratch_ / "b/model.safetensors"));
  }
  EXPECT_EQ(std::ranges::count(newest, test::read(scratch_ / "a/model.safetensors")), 1);
}

TEST_F(Lora, AFullRunThatOverwritesLeavesNoAdapter) {
  run(tune("--out a --steps 3"));
  run(train("--out a --steps 3 --overwrite"));
  run(train("--out b --steps 3"));
  expect_same_run("a", "b");

  scratch_.write("c/adapter/adapter_model.safetensors", "mine");
  EXPECT_TRUE(mentions(run(tune("--out c"), 2).err, "already holds"));
  EXPECT_TRUE(mentions(run(tune("--out c --resume"), 2).err, "no checkpoint"));
}

TEST_F(Lora, RecomputingChangesNoByte) {
  for (const std::string flags : {"--lora-rank 0", "--device cpu", "--device emu"}) {
    run(tune(flags + " --steps 3 --overwrite --out a"));
    run(tune(flags + " --steps 3 --overwrite --out b --grad-checkpoint"));
    expect_same_run("a", "b");
  }
}

TEST_F(Lora, OnlyEveryWeightOfATrainedModelGetsTheGentleRate) {
  const auto rate = [&](const std::string& flags) {
    run("train --data story.txt --seq-len 16 --steps 1 --overwrite --out run " + flags);
    return test::read_metrics(scratch_ / "run").at(0)["lr"].number();
  };
  EXPECT_EQ(rate("--model small.json"), 3e-4);
  EXPECT_EQ(rate("--model base"), 2e-5);
  EXPECT_EQ(rate("--model base --lora-rank 2"), 3e-4);
}

TEST_F(Training, PlanKnowsWhatLoraAndRecomputingSave) {
  const std::string plan = "plan --model stories15m";
  const Json full = json(plan);
  EXPECT_LT(json(plan + " --lora-rank 8")["gradient_bytes"].integer(),
            full["gradient_bytes"].integer() / 10);
  const Json recomputed = json(plan + " --recompute");
  EXPECT_LT(recomputed["working_bytes"].integer(), full["working_bytes"].integer());
  EXPECT_GT(recomputed["predicted_ms"].number(), full["predicted_ms"].number());
}

TEST_F(Training, ARunThatCannotFitSaysSoBeforeItLooksForWeights) {
  model::Config config = test::small_config();
  // The two layers' six large matrices take half the memory in fp32, and training takes four times
  // that.
  config.dim = config.hidden = static_cast<int64_t>(std::sqrt(usable_memory_bytes() / 48)) / 4 * 4;
  scratch_.write("huge/config.json", model::print_config(config));
  const std::string said = run(train("--model huge --out run"), 2).err;
  EXPECT_TRUE(mentions(said, "GB of memory"));
  EXPECT_TRUE(mentions(said, "--lora-rank 8 (about"));
  EXPECT_FALSE(exists(scratch_ / "run"));
}

}  // namespace
}  // namespace propane::cli
