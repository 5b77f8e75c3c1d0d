// The program from the outside: what export leaves on disk, and models that are not what they seem.
#include <gtest/gtest.h>

#include <array>

#include "base/json.h"
#include "support/messages.h"
#include "support/program.h"

namespace propane::cli {
namespace {

using test::mentions;
using test::raw;

class Export : public testing::Test {
 protected:
  Export() {
    write_config("");
    run("export --model small.json --format hf --out model");
  }

  // Of two fields with one name, the last holds.
  void write_config(const std::string& more_fields) {
    scratch_.write("small.json", R"({"model_type": "llama", "vocab_size": 256, "hidden_size": 32,
        "intermediate_size": 40, "num_hidden_layers": 2, "num_attention_heads": 4,
        "max_position_embeddings": 16, "rms_norm_eps": 1e-5)" +
                                     more_fields + "}");
  }

  test::Exit run(const std::string& arguments) {
    test::Exit exit = test::Process(scratch_.path(), arguments).wait();
    EXPECT_EQ(exit.status, 0) << arguments << '\n' << exit.err;
    return exit;
  }

  // Exit 2, with these words, and nothing on disk changed.
  void expect_refusal(const std::string& arguments, std::string_view words,
                      std::optional<rlim_t> file_size_limit = {}) {
    SCOPED_TRACE(arguments);
    const auto before = test::snapshot(scratch_.path());
    const test::Exit exit =
        test::Process(scratch_.path(), arguments, {.file_size_limit = file_size_limit}).wait();
    EXPECT_EQ(exit.status, 2);
    EXPECT_TRUE(mentions(exit.err, words));
    EXPECT_TRUE(before == test::snapshot(scratch_.path()));
  }

  void expect_bad_model(const std::string& name, std::string_view words) {
    expect_refusal("export --format hf --out new/out --model " + name, words);
  }

  std::string read(const std::string& name) { return test::read(scratch_ / name); }

  test::Scratch scratch_;
};

TEST_F(Export, OverwritesOnlyWhenTold) {
  for (const char* format : {"hf", "gguf", "llama2c"}) {
    const std::string command = fmt::format("export --model model --format {0} --out {0}", format);
    run(command);
    expect_refusal(command, "--overwrite");
    run(command + " --overwrite");
  }
  scratch_.write("b.tokenizer.bin", "mine");
  expect_refusal("export --model model --format llama2c --out b.bin", "b.tokenizer.bin");
  expect_refusal("export --model model --format gguf --out hf --overwrite", "is a folder");
  expect_refusal("export --model model --format hf --out gguf --overwrite", "is a file");
}

TEST_F(Export, ReplacesOnlyAModelfileThatIsAsItWroteIt) {
  const std::string command = "export --model model --format gguf --out m.gguf --overwrite";
  EXPECT_EQ(run(command).out, "m.gguf\nm.Modelfile\n");
  EXPECT_TRUE(mentions(read("m.Modelfile"), "FROM \"./m.gguf\"\nTEMPLATE \"{{ .Prompt }}\"\n"));
  const std::string turns = "{% for m in messages %}<{{ m.role }}>{{ m.content }}</>{% endfor %}";
  scratch_.write("model/chat_template.jinja", "\"\"\"\n\u00A0." + turns);
  run(command);
  EXPECT_TRUE(mentions(read("m.Modelfile"), R"({{ else }}{{ "\"\"\"\n\xc2\xa0.<user>" }})"));
  scratch_.write("model/chat_template.jinja", "{{ messages | length }}" + turns);
  EXPECT_TRUE(mentions(run(command).err, "lacks the model's chat template"));

  for (const std::string& mine : {read("m.Modelfile") + "SYSTEM Be brief.\n", std::string()}) {
    scratch_.write("m.Modelfile", mine);
    EXPECT_TRUE(mentions(run(command).err, "m.Modelfile is yours"));
    EXPECT_EQ(read("m.Modelfile"), mine);
  }
}

TEST_F(Export, TheModelfileSamplesAsAnOlderModelsConfigSays) {
  std::filesystem::remove(scratch_ / "model/generation_config.json");
  const std::string settings = R"({"do_sample": true, "temperature": 0.25,)";
  scratch_.write("model/config.json", settings + read("model/config.json").substr(1));
  run("export --model model --format gguf --out m.gguf");
  EXPECT_TRUE(mentions(read("m.Modelfile"), "PARAMETER temperature 0.25\n"));
}

TEST_F(Export, ReplacesAWholeModelAndNothingElse) {
  scratch_.write("out/README.md", "mine");
  run("export --model tiny --format hf --out out/");
  scratch_.write("out/chat_template.jinja", "of the old model");
  const std::string said = run("export --model model --format hf --out out --overwrite --json").out;
  EXPECT_EQ(Json::parse(said, "", "")["files"].items().size(), 4);
  auto want = test::snapshot(scratch_ / "model");
  want["README.md"] = "mine";
  EXPECT_TRUE(test::snapshot(scratch_ / "out") == want);
}

TEST_F(Export, NeverReplacesItsInput) {
  run("export --model model --format llama2c --out a.bin");
  create_directory_symlink(scratch_ / "model", scratch_ / "link");
  for (const char* flags :
       {"--model model --format hf --out model", "--model model --format hf --out link",
        "--model model/config.json --format hf --out model",
        "--model model --format gguf --out model/model.safetensors",
        "--model a.bin --format llama2c --out ./a.bin",
        "--model a.bin --format gguf --out a.tokenizer.bin",
        "--model tiny --tokenizer model --format hf --out model"}) {
    expect_refusal(std::string("export --overwrite ") + flags, "which this command reads");
  }
}

TEST_F(Export, LeavesTheOldFilesIfTheDiskFills) {
  for (const char* format : {"hf", "gguf", "llama2c"}) {
    const std::string flags = fmt::format(" --format {0} --out {0} --overwrite", format);
    expect_refusal("export --model tiny" + flags, "cannot be written", 100'000);
    run("export --model model" + flags);
    expect_refusal("export --model tiny" + flags, "cannot be written", 100'000);
  }
}

TEST_F(Export, RefusesWhatAFormatCannotHold) {
  const std::array<const char*, 3> cases[] = {
      {"llama2c", R"("model_type": "qwen3", "num_key_value_heads": 2)", "model_type"},
      {"llama2c", R"("attention_bias": true)", "attention_bias"},
      {"llama2c", R"("mlp_bias": true)", "mlp_bias"},
      {"llama2c", R"("head_dim": 6)", "head_dim 6"},
      {"llama2c", R"("rope_theta": 100000)", "rope_theta 100000"},
      {"llama2c", R"("rope_scaling": {"type": "linear", "factor": 2})", "rope_scaling"},
      {"llama2c", R"("rms_norm_eps": 1e-6)", "rms_norm_eps"},
      {"llama2c --dtype f16", R"("a": 0)", "only f32"},
      {"llama2c --tokenizer model", R"("vocab_size": 300)", "not SentencePiece's kind"},
      {"gguf --tokenizer bytes", R"("vocab_size": 99)", "the model has only 99"},
      {"gguf", R"("model_type": "qwen3", "num_key_value_heads": 2, "attention_bias": true)",
       "attention_bias"},
      {"hf --dtype q8_0", R"("a": 0)", "only for GGUF"},
      {"hf", R"("hidden_size": 262144, "head_dim": 8, "intermediate_size": 262144,
          "num_hidden_layers": 1024)",
       "free some disk space"},
  };
  for (const auto& [format, fields, words] : cases) {
    write_config(std::string(", ") + fields);
    expect_refusal(std::string("export --model small.json --out out --format ") + format, words);
  }
  std::string weights = read("model/model.safetensors");
  scratch_.write("model/model.safetensors",
                 weights.replace(weights.size() - 4, 4, raw(std::array{1e9F})));
  expect_refusal("export --model model --format gguf --out out", "too large for fp16");
  expect_refusal("export --model model --format gguf --dtype q8_0 --out out", "too large for q8_0");
}

TEST_F(Export, NamesTheFaultInAFolder) {
  const std::string weights = read("model/model.safetensors"), config = read("model/config.json");
  const auto with_config = [&](const std::string& field, std::string_view words) {
    scratch_.write("model/config.json", config.substr(0, config.rfind('}')) + ", " + field + "}");
    expect_bad_model("model", words);
    scratch_.write("model/config.json", config);
  };
  with_config(R"("num_hidden_layers": 3)", "has no tensor model.layers.2.");
  with_config(R"("num_hidden_layers": 1)", "for which the model has no place");
  with_config(R"("intermediate_size": 41)", "gate_proj.weight is [40, 32], but the model needs");
  with_config(R"("tie_word_embeddings": true)", "differs from the embedding");

  scratch_.write("model/model.safetensors", weights.substr(0, weights.size() - 1));
  expect_bad_model("model", "cut short");
  scratch_.write("model/model.safetensors", "version https://git-lfs.github.com/spec/v1\n");
  expect_bad_model("model", "model.safetensors: is a Git LFS pointer");
  remove(scratch_ / "model/model.safetensors");

  scratch_.write("outside.safetensors", weights);
  scratch_.write("model/a.safetensors", weights);
  scratch_.write("model/b.safetensors", weights);
  const auto with_shard = [&](const std::string& name, std::string_view words) {
    scratch_.write("model/model.safetensors.index.json",
                   R"({"weight_map": {"x": "a.safetensors", "y": ")" + name + "\"}}");
    expect_bad_model("model", words);
  };
  with_shard("../outside.safetensors", "in the model's folder");
  with_shard(scratch_ / "outside.safetensors", "in the model's folder");
  with_shard("config.json\\u0000.safetensors", "in the model's folder");
  with_shard("c.safetensors", R"("c.safetensors", a shard that the folder does not have)");
  with_shard("b.safetensors", "and so does");
}

TEST_F(Export, NamesTheFaultInAFile) {
  run("export --model model --format llama2c --out a.bin");
  const std::string good = read("a.bin");
  const auto ane = [](int32_t version, int32_t layers) {
    std::array<int32_t, 24> header = {0x424C5A54, version, 0, 0, layers, 9, 8, 8, 2, 4};
    header[21] = 1;
    header[22] = 4;
    header[23] = 8;
    return raw(header);
  };
  const std::pair<std::string, const char*> cases[] = {
      {"", "is empty"},
      {good.substr(0, 27), "cut short within its header"},
      {good.substr(0, good.size() - 4), "is cut short: it has"},
      {good + "more", "is too long"},
      {good.substr(0, good.size() - 4) + "\xFF\xFF\xFF\xFF", "lm_head.weight holds NaN"},
      {raw(std::array{8, 8, 1 << 30, 2, 2, 9, 4}), "claims 1073741824 layers"},
      {raw(std::array{8, 8, 1, 0, 2, 9, 4}), "claims 0 heads"},
      {raw(std::array{8, 8, 1, 2, 2, INT32_MIN, 4}), "claims 2147483648 tokens"},
      {raw(std::array{1 << 18, 1 << 18, 1024, 64, 64, 1 << 22, 1 << 30}), "is cut short"},
      {raw(std::array<int32_t, 64>{0x616B3432, 2}), "quantized"},
      {ane(3, 1), "whether its model has RoPE"},
      {ane(4, -1), "claims -1 layers"},
      {ane(4, 1), "is cut short: it has 96 bytes"},
      {"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"},
      {"GGUF", "writes but does not read"},
      {"PK\x03\x04", "PyTorch"},
  };
  for (const auto& [contents, words] : cases) {
    scratch_.write("bad.bin", contents);
    expect_bad_model("bad.bin", words);
  }
  scratch_.write("a.tokenizer.bin", read("a.tokenizer.bin").substr(0, 20));
  expect_bad_model("a.bin", "a.tokenizer.bin: is not a llama2.c tokenizer, or is damaged");
}

}  // namespace
}  // namespace propane::cli
