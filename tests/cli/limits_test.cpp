// Files past the limits in docs/formats.md, given to a program whose memory is capped.
#include <gtest/gtest.h>

#include <array>

#include "model/config_json.h"
#include "support/messages.h"
#include "support/program.h"
#include "support/small_model.h"

namespace propane::cli {
namespace {

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)  // They reserve terabytes.
constexpr bool kSanitized = true;
#else
constexpr bool kSanitized = false;
#endif

std::string repeat(std::string_view text, size_t times) {
  std::string all;
  all.reserve(text.size() * times);
  while (times-- > 0) all += text;
  return all;
}

std::string nested(size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); }

class Limits : public testing::Test {
 protected:
  Limits() {
    scratch_.write("story.txt", repeat("a story ", 20));
    scratch_.write("model/config.json", model::print_config(test::small_config()));
  }

  testing::AssertionResult refuses(const std::string& arguments, const char* words) {
    test::Launch launch;
    if (!kSanitized) launch.memory_limit = rlim_t{1} << 30;
    const test::Exit exit = test::Process(scratch_.path(), arguments, launch).wait();
    if (exit.status == 2) return test::mentions(exit.err, words);
    return testing::AssertionFailure() << "exited " << exit.status << ": " << exit.err;
  }

  // The rest is a hole, which takes no disk.
  void write_long(const char* name, std::string_view start, uintmax_t size) {
    resize_file(scratch_.write(name, start), size);
  }

  test::Scratch scratch_;
};

TEST_F(Limits, ARunThatTheEmulatorCannotHoldSaysSoBeforeItStarts) {
  if (kSanitized) GTEST_SKIP() << "its memory cannot be capped";
  scratch_.write("long.txt", repeat("a story ", 2000));
  for (const std::string command : {"train --out run", "eval"}) {
    EXPECT_TRUE(
        refuses(command + " --model model/config.json --data long.txt --seq-len 6144 --device emu",
                "this run needs"));
  }
}

TEST_F(Limits, Json) {
  const std::string plan = "plan --model model";
  scratch_.write("model/config.json", R"({"a": )" + nested(64) + "}");
  EXPECT_TRUE(refuses(plan, "nested more than 64 deep"));
  scratch_.write("model/config.json", R"({"a": )" + nested(1'000'000) + "}");
  EXPECT_TRUE(refuses(plan, "nested more than 64 deep"));
  scratch_.write("model/config.json", R"({"a": [)" + repeat("{},", 15'000'000) + "0]}");
  EXPECT_TRUE(refuses(plan, "more than 5,000,000 values"));
  scratch_.write("model/config.json", "{}" + repeat(std::string(1000, ' '), 100'000));
  EXPECT_TRUE(refuses(plan, "more than 100 MB"));
}

TEST_F(Limits, Jsonl) {
  const std::string rows = "tokenize --tokenizer bytes --rows rows.jsonl";
  for (const size_t depth : {32, 1'000'000}) {
    scratch_.write("rows.jsonl", R"({"text": "ab", "a": )" + nested(depth) + "}");
    EXPECT_TRUE(refuses(rows, "nested more than 32 deep"));
  }
  scratch_.write("rows.jsonl", R"({"text": "ab", "a": [)" + repeat("0,", 20'000'000) + "0]}");
  EXPECT_TRUE(refuses(rows, "more than 1,000,000 values"));
}

TEST_F(Limits, Jinja) {
  scratch_.write("chat.jsonl", R"({"messages": [{"role": "user", "content": "a"},
                                                {"role": "assistant", "content": "b"}]})");
  const std::pair<std::string, const char*> cases[] = {
      {"{{ " + nested(100'000) + " }}", "nested too deeply"},
      {repeat("{% if true %}", 100'000), "nested too deeply"},
      {"{{ 1" + repeat(" + 1", 100'000) + " }}", "too long"},
      {"{% for a in range(100000) %}{% for b in range(100000) %}{% endfor %}{% endfor %}",
       "runs for too long"},
      {"{{ ('a' * 1000000) * 1000000 }}", "larger than 256 MiB"},
      {"{% set n = namespace(x=[]) %}{% for a in range(99) %}{% set n.x = [n.x] %}{% endfor %}",
       "nested more than 64 deep"},
  };
  for (const auto& [source, words] : cases) {
    scratch_.write("chat.jinja", "{# 'user' 'assistant' #}" + source);
    EXPECT_TRUE(
        refuses("tokenize --tokenizer bytes --rows chat.jsonl --chat-template chat.jinja", words));
  }
}

constexpr const char* kProgram =
    "program(1.3) {{ func main<ios18>(tensor<fp16, [1, 1, 1, 32]> x) {{\n"
    "  tensor<fp16, [1, 1, 1, 32]> y = {};\n"
    "}} -> (y); }}";

TEST_F(Limits, Mil) {
  const std::string check = "mil check model.mil";
  const auto write = [&](const std::string& op) {
    scratch_.write("model.mil", fmt::format(kProgram, op));
  };
  write("const()[val = tensor<fp16, [1, 1, 1, 32]>(" + nested(100'000) + ")]");
  EXPECT_TRUE(refuses(check, "nest more than 32 deep"));
  write("relu(x = " + std::string(1025, 'x') + ")");
  EXPECT_TRUE(refuses(check, "longer than 1024 characters"));
  write("const()[val = tensor<fp16, [2000001]>([" + repeat("0,", 2'000'000) + "0])]");
  EXPECT_TRUE(refuses(check, "more than 4000000 tokens"));
  write_long("model.mil", "program", (32 << 20) + 1);
  EXPECT_TRUE(refuses(check, "the limit is 32 MiB"));
}

TEST_F(Limits, Npy) {
  scratch_.write("model.mil", fmt::format(kProgram, "relu(x = x)"));
  const std::pair<std::string, const char*> cases[] = {
      {repeat("1,", 65), "its header is damaged"},
      {std::string(10'000, '('), "its header is damaged"},
      {"1000000, 1000000", "it was cut short"},
  };
  for (const auto& [dims, words] : cases) {
    const std::string header = "{'descr': '<f2', 'fortran_order': False, 'shape': (" + dims + ")}";
    scratch_.write("x.npy",
                   "\x93NUMPY" +
                       test::raw(std::array<uint16_t, 2>{1, static_cast<uint16_t>(header.size())}) +
                       header + "00");
    EXPECT_TRUE(refuses("mil run model.mil --input x=x.npy --out out", words));
  }
}

TEST_F(Limits, Safetensors) {
  const std::string eval = "eval --model model --data story.txt --seq-len 8 --threads 1";
  const auto length = [](uint64_t bytes) { return test::raw(std::array{bytes}); };
  const std::pair<std::string, const char*> cases[] = {
      {R"({"a": )" + nested(100'000) + "}", "nested more than 64 deep"},
      {R"({"a": {"dtype": "F32", "shape": [1000000, 1000000], "data_offsets": [0, 0]}})",
       "not the size of"},
      {R"({"a": {"dtype": "F32", "shape": [1000000000], "data_offsets": [0, 4000000000]}})",
       "cut short"},
  };
  for (const auto& [header, words] : cases) {
    scratch_.write("model/model.safetensors", length(header.size()) + header);
    EXPECT_TRUE(refuses(eval, words));
  }
  scratch_.write("model/model.safetensors", length(uint64_t{1} << 60) + "{}");
  EXPECT_TRUE(refuses(eval, "its header alone claims"));
  write_long("model/model.safetensors", length(100'000'001) + "{", 100'000'009);
  EXPECT_TRUE(refuses(eval, "more than 100 MB"));
}

TEST_F(Limits, Tokenizers) {
  const std::string model = R"("model": {"type": "BPE", "merges": [], "vocab": {"a": 0}})";
  const std::string grow = R"({"type": "Replace", "pattern": {"String": "a"}, "content": "aaaa"})";
  const auto steps = [&](const std::string& step, size_t count) {
    return R"(, "normalizer": {"type": "Sequence", "normalizers": [)" +
           repeat(step + ",", count - 1) + step + "]}";
  };
  const std::pair<std::string, const char*> cases[] = {
      {model + R"(, "a": )" + nested(100'000), "nested more than 64 deep"},
      {model + steps(R"({"type": "NFC"})", 17), "more than 16 steps"},
      {model + steps(grow, 16), "64 times as long"},
      {model + R"(, "added_tokens": [{"id": 1, "content": ")" + std::string(1025, 'a') + "\"}]",
       "1024"},
      {R"("model": {"type": "BPE", "merges": [], "vocab": {"a": 2000000000}})", "2000000000"},
  };
  for (const auto& [fields, words] : cases) {
    scratch_.write("tokenizer.json", "{" + fields + "}");
    EXPECT_TRUE(refuses("tokenize --tokenizer tokenizer.json story.txt", words));
  }
}

}  // namespace
}  // namespace propane::cli
