#include "formats/hf_folder.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>

#include "formats/safetensors.h"
#include "support/files.h"
#include "support/messages.h"

namespace propane::formats {
namespace {

using test::raw;
using test::refuses;

std::string file_of(const std::string& header, const std::string& data) {
  return raw(std::array{uint64_t{header.size()}}) + header + data;
}

Safetensors open(const std::string& file) { return {std::as_bytes(std::span(file)), "w"}; }

TEST(Safetensors, WidensEachTypeAtAnyAlignment) {
  const std::string file = file_of(
      R"({"a": {"dtype": "F16", "shape": [2], "data_offsets": [1, 5]},
          "b": {"dtype": "BF16", "shape": [2], "data_offsets": [5, 9]},
          "c": {"dtype": "F32", "shape": [2], "data_offsets": [9, 17]},
          "d": {"dtype": "I8", "shape": [1], "data_offsets": [0, 1]}, "__metadata__": {}})",
      "x" + raw(std::array<uint16_t, 4>{0x3E00, 0xC000, 0x3FC0, 0xC000}) +
          raw(std::array{1.5F, -2.0F}));
  const Safetensors tensors = open(file);
  for (const char* name : {"a", "b", "c"}) {
    std::array<float, 2> values{};
    tensors.read(name, {2}, values);
    EXPECT_EQ(values, (std::array{1.5F, -2.0F})) << name;
  }
  EXPECT_TRUE(refuses([&] { tensors.require("d", {1}); }, R"(d is of type "I8")"));
  EXPECT_TRUE(refuses([&] { tensors.require("a", {1, 2}); }, "the model needs [1, 2]"));
  EXPECT_TRUE(refuses([&] { tensors.require("e", {2}); }, "has no tensor e"));

  for (size_t size = 0; size < file.size(); ++size) {
    EXPECT_THROW(open(file.substr(0, size)), Error) << size;
  }
}

TEST(Safetensors, RefusesAHeaderThatLies) {
  const auto entry = [](const char* shape, const char* range) {
    return fmt::format(R"({{"dtype": "F32", "shape": {}, "data_offsets": {}}})", shape, range);
  };
  const std::pair<std::string, const char*> cases[] = {
      {entry("[3]", "[0, 8]"), "not the size of F32 [3]"},
      {entry("[4611686018427387905, 2]", "[0, 8]"), "not the size"},
      {entry("[-2]", "[0, 8]"), "shape[0]"},
      {entry("null", "[0, 8]"), "not a list"},
      {entry("[2]", "[8, 0]"), "not a range"},
      {entry("[2]", "[0]"), "not a range"},
      {entry("[2]", "[4, 12]"), "cut short"},
      {entry("[1]", "[0, 4]"), "leave bytes unused"},
      {entry("[2]", "[0, 8]") + R"(, "b": )" + entry("[1]", "[4, 8]"), "overlap"},
      {"7", "not an object"},
  };
  for (const auto& bad : cases) {
    const std::string file = file_of(R"({"a": )" + bad.first + "}", "12345678");
    EXPECT_TRUE(refuses([&] { open(file); }, bad.second));
  }
}

class Folder : public testing::Test {
 protected:
  void write(const std::vector<std::string>& names, const std::vector<float>& values) {
    std::vector<graph::Parameter> parameters;
    parameters.reserve(names.size());
    for (const std::string& name : names) {
      parameters.push_back({name, {1, 2}, 2 * std::ssize(parameters)});
      parameters.back().ends_branch = true;
    }
    write_hf_folder(scratch_.path(), config_, parameters, values, {{"merges.txt", "a b\n"}});
  }

  std::vector<float> read(const std::string& name) {
    const std::vector<graph::Parameter> parameters = {
        {name, {1, 2}, 0, false, graph::Role::kTokenTable}};
    std::vector<float> values(2);
    open_hf_weights(scratch_.path(), config_, parameters).read(parameters[0], 0, values);
    return values;
  }

  const std::string embedding_ = "model.embed_tokens.weight";
  test::Scratch scratch_;
  model::Config config_;
};

TEST_F(Folder, ReadsATiedPairHoweverItWasSaved) {
  const std::vector<float> want = {1, 2};
  write({embedding_}, want);
  EXPECT_EQ(read(embedding_), want);
  write({"lm_head.weight"}, want);
  EXPECT_EQ(read(embedding_), want);
  write({embedding_, "lm_head.weight"}, {1, 2, 1, 2});
  EXPECT_EQ(read(embedding_), want);
  write({embedding_, "lm_head.weight"}, {1, 2, 1, 3});
  EXPECT_TRUE(refuses([&] { read(embedding_); }, "set tie_word_embeddings to false"));
}

TEST_F(Folder, RefusesWeightsThatAreNotTheModels) {
  EXPECT_TRUE(refuses([&] { read(embedding_); }, "has no model.safetensors"));
  scratch_.write("model.safetensors.index.json", "{}");
  EXPECT_TRUE(refuses([&] { read(embedding_); }, "weight_map is missing"));
  write({embedding_, "model.layers.0.self_attn.q_proj.bias"}, {1, 2, 3, 4});
  EXPECT_TRUE(refuses([&] { read(embedding_); }, "q_proj.bias"));
  write({embedding_}, {1, NAN});
  EXPECT_TRUE(refuses([&] { read(embedding_); }, "holds NaN"));
}

TEST_F(Folder, FoldsTheResidualScale) {
  const std::string name = "model.layers.0.mlp.down_proj.weight";
  config_.residual_scale = 0.25F;
  write({name}, {4, 8});
  EXPECT_EQ(read(name), (std::vector<float>{1, 2}));
}

TEST_F(Folder, CarriesOnlyTheTokenizersFiles) {
  write({embedding_}, {1, 2});
  scratch_.write("README.md", "A model");
  EXPECT_EQ(read_tokenizer_files(scratch_.path()), (Files{{"merges.txt", "a b\n"}}));
}

TEST_F(Folder, CarriesNamedTemplates) {
  const Files files = {{"additional_chat_templates/tool_use.jinja", "{{ tools }}"}};
  write_hf_folder(scratch_ / "saved", config_, {}, nullptr, files);
  scratch_.write("saved/additional_chat_templates/notes.txt", "Not a template");
  EXPECT_EQ(read_tokenizer_files(scratch_ / "saved"), files);
}

TEST_F(Folder, LeavesLocalPathsOutOfTheTokenizersSettings) {
  scratch_.write("tokenizer_config.json", R"({"name_or_path": "/home/ann/m", "eos_token": "/"})");
  EXPECT_EQ(read_tokenizer_files(scratch_.path()).at("tokenizer_config.json"),
            "{\n  \"eos_token\": \"/\"\n}\n");
}

}  // namespace
}  // namespace propane::formats
