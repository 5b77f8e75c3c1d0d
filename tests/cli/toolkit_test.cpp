// The program from the outside: mil fmt, check and cost, and plan.
#include <gtest/gtest.h>

#include <algorithm>
#include <sstream>

#include "base/json.h"
#include "model/config_json.h"
#include "support/messages.h"
#include "support/metrics.h"
#include "support/program.h"

namespace propane::cli {
namespace {

using test::mentions;

// There is no weight file beside it.
constexpr const char* kProgram = R"(program(1.3){func main<ios18>(tensor<fp16,[64,512]> x){
tensor<fp16,[64,512]> s=sin(x=x);
tensor<fp16,[64,40]> y=matmul(x=s,y=tensor<fp16,[512,40]>(
    BLOBFILE(path=string("@model_path/weights/weight.bin"),offset=uint64(64))));
}->(y);})";

class Toolkit : public testing::Test {
 protected:
  Toolkit() { scratch_.write("net/model.mil", kProgram); }

  test::Exit run(const std::string& arguments, int status = 0) {
    test::Exit exit = test::Process(scratch_.path(), arguments).wait();
    EXPECT_EQ(exit.status, status) << arguments << '\n' << exit.err;
    return exit;
  }
  Json json(const std::string& arguments, int status = 0) {
    return Json::parse(run(arguments + " --json", status).out, arguments, "");
  }

  test::Scratch scratch_;
};

TEST_F(Toolkit, EveryCommandsHelpHasAnExampleOfItsOwnFlags) {
  std::vector<std::string> commands = {""};
  for (size_t i = 0; i < commands.size(); ++i) {
    const std::string command = commands[i];
    const std::string help = run(command + "--help").out;
    const size_t example = help.find("Example:");
    ASSERT_NE(example, std::string::npos) << command;
    EXPECT_TRUE(mentions(help.substr(example), "propane " + command));

    std::istringstream lines(help.substr(0, example));
    bool has_commands = false;
    for (std::string line; std::getline(lines, line);) {
      if (has_commands && line.starts_with("  ") && line.size() > 2 && line[2] != ' ') {
        commands.push_back(command + line.substr(2, line.find(' ', 2) - 2) + " ");
      }
      has_commands |= line == "Subcommands:" || line == "SUBCOMMANDS:";  // By CLI11's version.
    }
    std::istringstream words(help.substr(example));
    for (std::string word; !has_commands && words >> word;) {
      if (!word.starts_with("--")) continue;
      EXPECT_LT(help.find(word), example) << command << word;
    }
  }
  for (const char* command : {"train ", "mil run ", "bench generate "}) {
    EXPECT_EQ(std::ranges::count(commands, command), 1) << command;
  }
}

TEST_F(Toolkit, FormattingTwiceChangesNothing) {
  const std::string once = run("mil fmt net/model.mil").out;
  EXPECT_TRUE(mentions(once, "\n            tensor<fp16, [64, 512]> s = sin(x = x);\n"));
  scratch_.write("once.mil", once);
  EXPECT_EQ(json("mil fmt once.mil")["text"].string(), once);
}

TEST_F(Toolkit, OnlyErrorsGiveExitOne) {
  const std::vector<Json> on_m4 = json("mil check net")["findings"].items();
  ASSERT_EQ(on_m4.size(), 1);
  EXPECT_EQ(on_m4[0]["severity"].string(), "warning");

  const Json first = json("mil check net --chip m1", 1)["findings"].items().at(0);
  EXPECT_EQ(first["rule"].string(), "R6");
  EXPECT_EQ(first["severity"].string(), "error");
  EXPECT_EQ(first["line"].integer(), 2);
  EXPECT_EQ(first["grade"].string(), "confirmed");
  EXPECT_EQ(first["chips"].string(), "M1, M2");
  EXPECT_TRUE(mentions(first["rewrite"].string(), "table"));
  EXPECT_TRUE(mentions(run("mil check net --chip m1", 1).out, "1 error and 1 warning for m1"));
}

TEST_F(Toolkit, CostIsShownAsAPrediction) {
  const Json cost = json("mil cost net");
  EXPECT_EQ(cost["flops"].number(), 2 * 64 * 512 * 40);
  EXPECT_EQ(cost["bound"].string(), "dispatch");
  EXPECT_GT(cost["with_copies_ms"].number(), cost["predicted_ms"].number());
  double tasks = 0;
  for (const Json& task : cost["by_task"].items()) tasks += task["work"]["tasks"].number(1);
  EXPECT_EQ(tasks, cost["work"]["tasks"].number(1));
  EXPECT_LT(cost["predicted_ms"].number(), json("mil cost net --chip m1")["predicted_ms"].number());
  const std::string text = run("mil cost net --chip m2").out;
  EXPECT_TRUE(text.starts_with("Predicted for m2 (at the rates of m2-pro): ")) << text;
  EXPECT_TRUE(mentions(text, "would refuse"));
}

TEST_F(Toolkit, BadInputExitsTwoWithItsPlace) {
  scratch_.write("deep.mil", "program(1.3)\n[a = tensor<fp16, [1]>(" + std::string(1 << 20, '['));
  resize_file(scratch_.write("huge.mil", kProgram), 8ULL << 30);  // Sparse.
  for (const std::string command : {"mil fmt ", "mil check ", "mil cost "}) {
    const test::Exit deep = run(command + "deep.mil --json", 2);
    EXPECT_TRUE(mentions(deep.err, "deep.mil:2:55: brackets nest"));
    EXPECT_EQ(deep.out, "");
    EXPECT_TRUE(mentions(run(command + "huge.mil", 2).err, "huge.mil:1:1: the text has"));
    EXPECT_TRUE(mentions(run(command + "absent.mil", 2).err, "absent.mil"));
    EXPECT_TRUE(mentions(run(command + "net --chip m9", 2).err, "m4-max"));
  }
}

TEST_F(Toolkit, PlanAddsUpTheProgramsThatItEmits) {
  const Json plan = json("plan --model tiny --batch-size 3 --seq-len 50 --chip m1 --emit out");
  const std::vector<Json> programs = plan["by_program"].items();
  ASSERT_GT(programs.size(), 0);
  EXPECT_EQ(plan["programs"].integer(), programs.size());
  double ms = 0;
  int64_t calls = 0;
  for (const Json& program : programs) {
    const std::string folder = "out/" + program["name"].string();
    const Json cost = json("mil cost --chip m1 " + folder);
    EXPECT_FALSE(cost["refused"].boolean());
    EXPECT_EQ(cost["bound"].string(), program["bound"].string());
    EXPECT_EQ(exists(scratch_ / folder / "weights/weight.bin"),
              static_cast<bool>(mentions(test::read(scratch_ / folder / "model.mil"), "BLOBFILE")));
    ms += cost["predicted_ms"].number() * program["calls"].number();
    calls += program["calls"].integer();
  }
  EXPECT_DOUBLE_EQ(plan["predicted_ms"].number(), ms);
  EXPECT_EQ(plan["dispatches"].integer(), calls);
  EXPECT_GT(plan["engine_flop_share"].number(0, 1), 0.9);
  EXPECT_GT(plan["host_copy_bytes"].integer(), 0);
  EXPECT_TRUE(mentions(run("plan --model tiny").out, "Times are predicted for m4"));
}

TEST_F(Toolkit, MilCheckTakesTheFolderThatPlanEmits) {
  const Json plan = json("plan --model tiny --seq-len 64 --lora-rank 2 --emit out");
  EXPECT_EQ(json("mil check out")["programs"].integer(), plan["programs"].integer());
  EXPECT_TRUE(mentions(run("plan --model tiny --seq-len 64 --lora-rank 2").out,
                       "layer_forward and 3 like it"));
  std::string text = test::read(scratch_ / "out/head_forward/model.mil");
  scratch_.write("out/head_forward/model.mil", text.replace(text.find("= abs("), 6, "= tan("));
  EXPECT_TRUE(mentions(run("mil check out", 1).out, "head_forward/model.mil:"));
  create_directory(scratch_ / "none");
  EXPECT_TRUE(mentions(run("mil check none", 2).err, "model.mil"));
}

TEST_F(Toolkit, PlanPredictsTheEpochThatTrainRuns) {
  std::string rows;
  for (int i = 0; i < 40; ++i)
    rows += fmt::format("{{\"text\": \"{}{}\"}}\n", i, std::string(10 + i * 37 % 170, 'a'));
  scratch_.write("rows.jsonl", rows);
  const std::string flags = " --model tiny --data rows.jsonl --batch-size 6 --accum 2";
  const Json plan = json("plan" + flags);
  const Json trained = json("train --device cpu --out run --epochs 1" + flags);
  EXPECT_EQ(plan["steps"].integer(), trained["steps"].integer());
  double read = 0;
  for (const Json& step : test::read_metrics(scratch_ / "run"))
    read += step["tokens_per_s"].number() * step["step_ms"].number() / 1000;
  const double tokens = plan["tokens"].number();
  EXPECT_NEAR(tokens, read, 40);  // Each row's last token is only a target.
  EXPECT_GT(plan["computed_tokens"].number(), 0.9 * tokens);
  EXPECT_LT(plan["computed_tokens"].number(), 1.3 * tokens);
  EXPECT_NEAR(
      plan["predicted_epoch_s"].number(),
      tokens / plan["predicted_tokens_per_s"].number() + plan["predicted_compile_s"].number(),
      1e-6);
  EXPECT_GT(plan["predicted_step_ms"].number(), plan["predicted_ms"].number());
  EXPECT_GT(plan["memory_bytes"].integer(), plan["working_bytes"].integer());
  EXPECT_TRUE(mentions(run("plan" + flags).out, "An epoch"));
  EXPECT_TRUE(mentions(run("plan --quantize w8" + flags, 2).err, "--data is for training"));
}

TEST_F(Toolkit, PlanNeedsNeitherWeightsNorTheMemoryForThem) {
  const model::Config config{.vocab_size = 32000,
                             .dim = 8192,
                             .hidden = 16384,
                             .layers = 60,
                             .heads = 64,
                             .kv_heads = 8,
                             .head_dim = 128};
  scratch_.write("large/config.json", model::print_config(config));
  EXPECT_GT(json("plan --model large --seq-len 64")["dispatches"].integer(), 120);
}

TEST_F(Toolkit, PlanTellsWhetherItBakes) {
  const std::string lora = "plan --model tiny --seq-len 64 --lora-rank 2";
  const Json baked = json(lora + " --emit out"), inputs = json(lora + " --no-bake");
  EXPECT_TRUE(baked["baked"].boolean());
  EXPECT_FALSE(inputs["baked"].boolean());
  EXPECT_DOUBLE_EQ(baked["predicted_input_ms"].number(), inputs["predicted_ms"].number());
  EXPECT_LT(baked["predicted_ms"].number(), inputs["predicted_ms"].number());
  EXPECT_GT(file_size(scratch_ / "out/head_backward/weights/weight.bin"), 2 * 256 * 128);
  EXPECT_TRUE(mentions(run(lora).out, "baked in: as inputs"));
}

TEST_F(Toolkit, PlanDumpsWhatEachPassLeaves) {
  run("plan --model tiny --dump-ir ir");
  const auto dumped = [&](const std::string& name) {
    return test::read(scratch_ / "ir" / (name + ".txt"));
  };
  EXPECT_FALSE(mentions(dumped("06-use-caches"), "attention_grad"));
  EXPECT_TRUE(mentions(dumped("07-differentiate"), "attention_grad"));
  EXPECT_FALSE(mentions(dumped("09-expand-ops"), "attention_grad"));
  EXPECT_TRUE(mentions(dumped("17-lower-regions"), "= matmul("));
  EXPECT_TRUE(mentions(dumped("21-plan-memory"), "layer_backward"));
  EXPECT_TRUE(mentions(run("plan --model tiny --dump-ir net/model.mil", 2).err, "--dump-ir"));
}

TEST_F(Toolkit, Int8IsPlannedCheckedAndEvaluated) {
  std::string text;
  while (text.size() < 130) text += "Some words, and then " + std::to_string(text.size()) + ". ";
  scratch_.write("text.txt", text);
  const std::string int8 = " --model tiny --seq-len 64 --quantize w8a8 --calibration text.txt";
  const test::Exit old = run("plan --chip m1 --emit out" + int8);
  EXPECT_TRUE(mentions(old.err, "m1 multiplies int8 no faster than fp16"));
  EXPECT_TRUE(mentions(test::read(scratch_ / "out/layer_forward/model.mil"), "= dequantize("));
  run("mil check --chip m1 out/layer_forward");

  const std::string eval = "eval --device emu --data text.txt";
  const Json narrow = json(eval + int8), wide = json(eval + " --model tiny --seq-len 64");
  EXPECT_GT(narrow["int8_activation_share"].number(), 0.5);
  EXPECT_NE(narrow["loss"].number(), wide["loss"].number());
  EXPECT_NEAR(narrow["loss"].number(), wide["loss"].number(), 0.01);
}

TEST_F(Toolkit, Int8FlagsThatCannotWorkAreRefused) {
  scratch_.write("short.txt", "Too short.");
  scratch_.write("long.txt", std::string(400, 'a'));
  const auto before = test::snapshot(scratch_.path());
  for (const auto& [arguments, words] : std::vector<std::pair<std::string, std::string>>{
           {"train --data long.txt --seq-len 8 --out run --quantize w8", "--quantize: training"},
           {"plan --quantize w8 --lora-rank 2", "--lora-rank is for training"},
           {"plan --quantize w8 --no-bake", "--no-bake"},
           {"plan --calibration long.txt", "add --quantize"},
           {"generate --device emu --quantize w8 --calibration short.txt", "has 10 tokens"},
           {"eval --data long.txt --device emu --quantize w8 --calibration no.txt", "no.txt"}}) {
    EXPECT_TRUE(mentions(run(arguments + " --model tiny", 2).err, words));
  }
  EXPECT_EQ(test::snapshot(scratch_.path()), before);
}

TEST_F(Toolkit, APlanThatFailsWritesNothing) {
  const auto before = test::snapshot(scratch_.path());
  EXPECT_TRUE(mentions(run("plan --model tiny --seq-len 100000 --emit out", 2).err, "--seq-len"));
  EXPECT_TRUE(mentions(run("plan --model tiny --emit net/model.mil", 2).err, "net/model.mil"));
  EXPECT_EQ(test::snapshot(scratch_.path()), before);
}

}  // namespace
}  // namespace propane::cli
