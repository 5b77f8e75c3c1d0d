// Rows of data and chat templates. tests/peers compares both with transformers.
#include <gtest/gtest.h>

#include "data/documents.h"
#include "data/example_files.h"
#include "data/example_set.h"
#include "support/files.h"
#include "support/messages.h"

namespace propane::data {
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
        {scratch_.write(name_, contents)},
        ExampleMaker([&]() -> const text::Tokenizer& { return *bytes_; },
                     {{.source = chat_template, .origin = "t.jinja"}, '$', masks_}),
        seq ? LengthLimit{*seq, true} : limit_,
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
  std::unique_ptr<text::Tokenizer> bytes_ = text::make_byte_tokenizer();
  std::string notices_;
  std::string name_ = "a.jsonl";
  bool masks_ = true;
  LengthLimit limit_;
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

TEST_F(JsonRows, ReadEveryCommonFormAsOneChat) {
  for (const char* row : {
           R"({"messages": [{"role": "system", "content": "s"}, {"role": "user", "content": "q"},
                            {"role": "assistant", "content": "r"}], "tools": [], "score": NaN})",
           R"({"conversations": [{"from": "system", "value": "s"}, {"from": "human", "value": "q"},
                                 {"from": "gpt", "value": "r"}]})",
           R"({"system": "s", "messages": [
                 {"role": "User", "content": [{"type": "text", "value": "q"}]},
                 {"role": "assistant", "content": "r", "tool_calls": []}]})",
           R"({"instruction": "q", "input": "", "output": "r", "system": "s", "history": []})",
           R"({"System Prompt": "s", "Question": "q", "Answer": "r", "label": true})",
           R"({"system": "s", "prompt": [{"role": "user", "content": "q"}], "completion": "r"})"}) {
    EXPECT_EQ(show(row, kTurns), "<s>s;<u>q;<a>^r^;\n") << row;
  }
  EXPECT_EQ(
      show(R"({"instruction": "q", "input": "i", "output": "r", "history": [["a", "b"]]})", kTurns),
      "<u>a;<a>^b^;<u>q\ni;<a>^r^;\n");
  EXPECT_EQ(show(R"({"question": "q", "answer": "r"})"), "q\n^r^$\n");
}

TEST_F(JsonRows, ObeyTheirOwnMasksWithoutTheFlag) {
  masks_ = false;
  EXPECT_EQ(show(R"({"messages": [{"role": "user", "content": "q"},
                                  {"role": "assistant", "content": "r", "weight": 0},
                                  {"role": "user", "content": "q"},
                                  {"role": "assistant", "content": "s", "weight": 1}]})",
                 kTurns),
            "<u>q;<a>r;<u>q;<a>^s^;\n");
  EXPECT_EQ(show(R"({"input_ids": [97, 98, 99, 0], "labels": [-100, -100, 99, 0], "text": "x",
                     "attention_mask": [1, 1, 1, 0]})"),
            "ab^c\n");
  EXPECT_EQ(show(R"({"input_ids": [97, 98, 99], "completion_mask": [0, 1, 0]})"), "a^bc\n");
}

TEST_F(JsonRows, GetTheirTemplateOnce) {
  EXPECT_EQ(show(R"({"prompt": "<u>q;<a>", "completion": "r"})", kTurns), "<u>q;<a>^r^;\n");
  EXPECT_EQ(show(R"({"prompt": "<u>q;<a>", "completion": "r;"})", kTurns), "<u>q;<a>^r^;\n");
}

TEST_F(JsonRows, GiveATemplateArgumentsInTheFormThatItExpects) {
  masks_ = false;
  const char* row = R"({"messages": [{"role": "assistant",
      "tool_calls": [{"function": {"name": "f", "arguments": "{\"a\":1}"}}]}]})";
  const auto text = [&](const std::string& filter) {
    std::string shown = show(row,
                             "{% set f = messages[0].tool_calls[0].function %}{{ f.name }}"
                             "{{ f.arguments" +
                                 filter + " }}");
    std::erase(shown, '^');
    return shown;
  };
  EXPECT_EQ(text("|tojson"), "f{\"a\": 1}\n");
  EXPECT_EQ(text(""), "f{\"a\":1}\n");
}

TEST_F(JsonRows, MayBeATableAsPeopleSaveIt) {
  name_ = "a.csv";
  for (const char* contents :
       {"prompt,completion\n\"a,\"\"\",b\nc,\"d\ne\"\n",
        "\xEF\xBB\xBFMy data\r\n\r\nID;Prompt;COMPLETION\r\n1;\"a,\"\"\";b\r\n;;\r\n2;c;\"d\r\ne\"",
        "completion\tprompt\nb\t\"a,\"\"\"\n\n\"d\ne\"\tc\n",
        "prompt, completion\n\"a,\"\"\", b\nprompt, completion\nc, \"d\ne\"\n"}) {
    EXPECT_EQ(show(contents), "a,\"^b^$\nc^d^\n^e^$\n") << contents;
  }
  const std::pair<const char*, const char*> cases[] = {
      {"a,b\nc,d\n", "has no header"},
      {"prompt,completion\na,b,c\n", "a.csv:2: has 3 cells"},
      {"prompt,completion\na,b\n\"c,d\ne,f\n", "a.csv:3: has a quote that is not closed"},
      {"prompt,completion\na,\n", "a.csv:2: has \"prompt\", and needs"}};
  for (const auto& each : cases) EXPECT_TRUE(test::refuses([&] { show(each.first); }, each.second));
}

TEST_F(JsonRows, PastTheModelsLimitAreRefusedUnlessTheyAreDocuments) {
  limit_ = {3, false};
  EXPECT_EQ(show(R"({"text": "abcde"})"), "a^b^c^d^e^$\n");
  EXPECT_TRUE(test::refuses([&] { show(R"({"prompt": "ab", "completion": "cd"})"); },
                            "a.jsonl:1: has 4 tokens, more than the model's limit of 3"));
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
      {R"({"english": "a", "french": "b"})", R"(has "english", "french", and needs)"},
      {R"({"text": 3})", "\"text\" is a whole number"},
      {R"({"messages": [{"role": "judge", "content": "a"}]})", "messages[0].role is \"judge\""},
      {R"({"prompt": "a", "completion": "b", "label": false})", "its \"label\" is false"},
      {R"({"prompt": "a", "completion": "b", "weight": 0.5})", "its \"weight\" is 0.5"},
      {R"({"prompt": "a", "completion": "b", "images": ["c.png"]})", "has \"images\""},
      {R"({"prompt": "a", "Prompt": "b", "completion": "c"})", "has two fields called"},
      {R"({"text": "a", "system": "b"})", "has \"system\", which its \"text\" does not hold"},
      {R"({"messages": [{"role": "user", "content": "a"}], "chosen": "b"})", "has \"chosen\""},
      {R"({"messages": [{"role": "assistant", "content": "a", "weight": 2}]})",
       "messages[0].weight is 2"},
      {R"({"input_ids": [1, 2], "labels": [2, -100]})", "labels[0] is 2"},
      {R"({"input_ids": [1, 2], "labels": [1]})", "\"labels\" has 1 items"},
      {R"({"prompt": "<u>q;<a>b", "completion": "c"})", "has the chat template's"},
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
      {"{{ messages|length }}", "drops the content of messages[0]"},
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
      notices_, "2 of 3 rows are cut at a length of 3, the first on line 2; the longest needs 5"));
  EXPECT_TRUE(
      test::mentions(notices_, "1 of 3 rows have no target and are left out, the first on line 3"));
}

TEST(ExampleSet, PadsAndMasksItsWindowsAndGoesOnWithALongDocument) {
  ExampleSet set;
  set.add({.ids = {1, 2, 3}, .is_target = {false, false, true}});
  set.add({.ids = {9, 9}, .is_target = {false, false}});
  set.add({.ids = {4, 5, 6, 7, 8}, .is_target = {false, true, true, true, true}, .goes_on = true});
  set.finish();
  EXPECT_EQ(set.fitting_seq(1), 2);
  EXPECT_EQ(set.fitting_seq(99), 4);
  const Windows windows = set.windows(3);
  ASSERT_EQ(windows.size(), 3);
  std::vector<int32_t> tokens(9);
  std::vector<int32_t> targets(9);
  for (int64_t i = 0; i < 3; ++i) {
    windows.read(i, 2, std::span(tokens).subspan(3 * i, 3), std::span(targets).subspan(3 * i, 3));
  }
  EXPECT_EQ(tokens, (std::vector{1, 2, 0, 4, 5, 6, 7, 0, 0}));
  EXPECT_EQ(targets, (std::vector{kNoTarget, 3, kNoTarget, 5, 6, 7, 8, kNoTarget, kNoTarget}));
  EXPECT_EQ(set.windows(3, {false, true}, true).size(), 2);
}

// A checkpoint holds only the fraction, so these places are part of its format.
TEST(SpreadEvenly, TakesOneRowOfEachStretchAndNeverChanges) {
  const std::vector<bool> marks = spread_evenly(50, 5);
  std::vector<int> held;
  for (int i = 0; i < 50; ++i) {
    if (marks[i]) held.push_back(i);
  }
  EXPECT_EQ(held, (std::vector{5, 10, 29, 34, 47}));
}

TEST(Documents, GiveTheSameIdsWhereverTheyAreCut) {
  const auto bytes = text::make_byte_tokenizer();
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
}  // namespace propane::data
