// JSONL rows and chat templates. tests/peers compares both with transformers.
#include <gtest/gtest.h>

#include "support/files.h"
#include "support/messages.h"
#include "text/documents.h"
#include "text/example_files.h"
#include "text/windows.h"

namespace propane::text {
namespace {

constexpr const char* kTurns =
    "{% for m in messages %}<{{ m.role[0] }}>{{ m.content }};{% endfor %}"
    "{% if add_generation_prompt %}<a>{% endif %}";
constexpr const char* kTwoReplies =
    R"({"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "r"},)"
    R"( {"role": "user", "content": "r"}, {"role": "assistant", "content": "q"}]})";

class JsonRows : public testing::Test {
 protected:
  // A line a row, with ^ before each target. $ is the EOS.
  std::string show(std::string_view contents, const std::string& chat_template = "",
                   std::optional<int64_t> seq = {}) {
    std::string shown;
    notices_.clear();
    read_examples(
        {scratch_.write("a.jsonl", contents)},
        ExampleMaker(*bytes_, {.source = chat_template, .origin = "t.jinja"}, '$', true), seq,
        [&](const std::string& notice) { notices_ += notice + "\n"; },
        [&](int64_t /*line*/, const Example& example) {
          for (size_t i = 0; i < example.ids.size(); ++i) {
            shown += (example.is_target[i] ? "^" : "") + bytes_->decode(example.ids[i]);
          }
          shown += '\n';
        });
    return shown;
  }

  test::Scratch scratch_;
  std::unique_ptr<Tokenizer> bytes_ = make_byte_tokenizer();
  std::string notices_;
};

TEST_F(JsonRows, MaskAllButTheReplies) {
  EXPECT_EQ(show(R"({"text": "ab"})"), "a^b^$\n");
  EXPECT_EQ(show(R"({"prompt": "ab", "completion": "c"})"), "ab^c^$\n");
  EXPECT_EQ(show(R"({"prompt": "ab", "completion": "c"})", kTurns), "<u>ab;<a>^c^;\n");
  EXPECT_EQ(show(kTwoReplies, kTurns), "<u>q;<a>^r^;<u>r;<a>^q^;\n");
  EXPECT_EQ(show(R"({"prompt": [{"role": "user", "content": [{"text": "x"}, {"text": "y"}]},
                                {"role": "assistant", "content": "r", "tool_calls": null}],
                     "completion": [{"role": "assistant", "content": "s"}]})",
                 kTurns),
            "<u>xy;<a>r;<a>^s^;\n");
}

TEST_F(JsonRows, FindRepliesWhereTheLastIsWrittenDifferently) {
  EXPECT_EQ(show(kTwoReplies,
                 "{% for m in messages %}<{{ m.role[0] }}>"
                 "{{ '!' if loop.last and m.role == 'assistant' }}{{ m.content }};{% endfor %}"
                 "{% if add_generation_prompt %}<a>{% endif %}"),
            "<u>q;<a>^r^;<u>r;<a>^!^q^;\n");
}

TEST_F(JsonRows, ReadFilesAsPeopleSaveThem) {
  const std::string a = R"({"text": "a}\""})";
  const std::string b = R"({"id": 1e30, "messages": null, "text": "b"})";
  std::string wide = "\xFF\xFE";
  const std::string windows = a + "\r\n" + b;
  for (const char c : windows) wide += {c, '\0'};
  const std::string files[] = {a + "\n" + b + "\n",
                               a + "\n" + b,
                               "\xEF\xBB\xBF" + a + "\r\n\r\n  " + b + "\r\n\r\n",
                               a + "\r" + b,
                               wide,
                               "[\n  " + a + ",\n  " + b + "\n]\n",
                               a + "\n\xEF\xBB\xBF" + b};
  for (const std::string& contents : files) {
    EXPECT_EQ(show(contents), "a^}^\"^$\nb^$\n") << contents;
  }
}

TEST_F(JsonRows, NameTheLineAndTheCause) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"{\"text\": \"b\"\n{\"text\": \"c\"}\n", "is not valid JSON"},
      {R"({"text": "cut)", "is not valid JSON"},
      {"{'text': 'b'}", "is not valid JSON"},
      {R"({"text": "\ud800"})", "is not valid JSON"},
      {"plain words", "is not a JSON object"},
      {R"([{"text": "b"})", "ends before the array's closing ]"},
      {"{\"text\": " + std::string(100'000, '[') + "}", "is nested more than"},
      {R"({"instruction": "a", "output": "b"})", R"(has "instruction", "output", and needs)"},
      {R"({"text": 3})", "\"text\" is a whole number"},
      {R"({"messages": [{"role": "human", "content": "a"}]})", "messages[0].role is \"human\""},
      {R"({"messages": [{"role": "user"}]})", "messages[0].content is missing"},
  };
  for (const auto& each : cases) {
    EXPECT_TRUE(test::refuses([&] { show("{\"text\": \"a\"}\n\n" + each.first, kTurns); },
                              "a.jsonl:3: " + each.second));
  }
  EXPECT_TRUE(test::refuses([&] { show("\n"); }, "has no rows"));
  EXPECT_TRUE(test::refuses([&] { show(kTwoReplies); }, "has no chat template"));
}

TEST_F(JsonRows, RefuseATemplateThatTheyCannotFollowExactly) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"{{ messages|wordwrap }}", "the filter `wordwrap`"},
      {"{{ bos_token }}", "uses bos_token"},
      {"{% if true %}", "{% endif %} is missing"},
      {"{{ 'a", "a string is not closed"},
      {"{{ raise_exception('no') }}", "it says \"no\""},
      {"{{ messages|length }}", "does not show where messages[1] lies"},
      {"{{ " + std::string(10'000, '(') + " }}", "a tag is not closed"},
      {"{{ " + std::string(999, '(') + "1" + std::string(999, ')') + " }}", "nested too deeply"},
      {"{% for i in range(99999) %}{% set s = 'abcdefgh' * 99999 %}{% endfor %}", "too long"},
      {"{% set n = namespace(x=[]) %}{% for i in range(99) %}{% set n.x = [n.x] %}{% endfor %}",
       "nested more than"},
  };
  for (const auto& each : cases) {
    EXPECT_TRUE(test::refuses([&] { show(kTwoReplies, each.first); }, each.second));
    EXPECT_EQ(show(R"({"text": "a"})", each.first), "a^$\n");
  }
  EXPECT_TRUE(test::refuses([&] { show(kTwoReplies, "{% raw %}"); }, "--chat-template FILE"));
}

TEST_F(JsonRows, CountThoseCutOrWithoutATarget) {
  EXPECT_EQ(show(R"({"prompt": "ab", "completion": "c"}
                    {"prompt": "ab", "completion": "cde"}
                    {"prompt": "abcd", "completion": "e"})",
                 "", 3),
            "ab^c^$\nab^c^d\nabcd\n");
  EXPECT_TRUE(test::mentions(
      notices_, "2 of 3 rows are cut at --seq-len 3, the first on line 2; the longest needs 5"));
  EXPECT_TRUE(
      test::mentions(notices_, "1 of 3 rows have no target and are left out, the first on line 3"));
}

TEST(ExampleWindows, ArePaddedMaskedAndNeverShifted) {
  const Windows rows(Tokens({1, 2, 3, 4, 5, 6, 7}),
                     {{0, 4, 7}, {false, true, true, true, false, false, true}}, 3);
  std::vector<int32_t> tokens(3);
  std::vector<int32_t> targets(3);
  EXPECT_EQ(rows.slice(1, 1).read(0, 2, tokens, targets), 2);
  EXPECT_EQ(tokens, (std::vector{5, 6, 0}));
  EXPECT_EQ(targets, (std::vector{kNoTarget, 7, kNoTarget}));
  EXPECT_EQ(rows.slice(1, 1).token_count(), 3);
}

TEST(Documents, GiveTheSameIdsWhereverTheyAreCut) {
  const auto bytes = make_byte_tokenizer();
  const auto documents = split_into_documents(*bytes, "--", {.before = {1}});
  const std::string_view text = "\na \n--\n--b c---d";
  const std::vector<int32_t> whole = {1, 'a', 1, 'b', ' ', 'c', 1, '-', 'd'};
  for (size_t from = 0; from < text.size(); ++from) {
    const size_t cut = std::min(documents->next_cut(text, from), text.size());
    std::vector<int32_t> ids = documents->encode(text.substr(0, cut));
    for (const int32_t id : documents->encode_rest(text.substr(cut))) ids.push_back(id);
    EXPECT_EQ(ids, whole) << from;
  }
}

}  // namespace
}  // namespace propane::text
