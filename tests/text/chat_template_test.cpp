// Which template is chosen, where its replies lie, and what it drops. tests/peers has real ones.
#include "text/chat_template.h"

#include <gtest/gtest.h>

#include "support/messages.h"

namespace propane::text {
namespace {

using jinja::Value;

constexpr const char* kTurn = "<{{ m.role[0] }}>{{ m.content }}</>";
constexpr const char* kPrompt = "{% if add_generation_prompt %}<a>{% endif %}";

std::string looped(const std::string& turn, const std::string& rest = kPrompt) {
  return "{% for m in messages %}" + turn + "{% endfor %}" + rest;
}

ChatTemplate make(const std::string& source) { return ChatTemplate({source, "", "t.jinja"}); }

// The value of an expression of Jinja.
Value literal(const std::string& expression) {
  const jinja::Node root =
      jinja::parse_template("{% for x in [{'x': " + expression + "}] %}.{% endfor %}");
  return jinja::render(root, {}).iterations[0].first.field("x");
}

// A letter a message. Each says its index.
Chat chat_of(std::string_view roles, Value::Fields variables = {}) {
  Chat chat{{}, std::move(variables)};
  for (const char c : roles) {
    const char* role = c == 's' ? "system" : c == 'u' ? "user" : c == 'a' ? "assistant" : "tool";
    chat.messages.push_back(make_message(role, std::to_string(chat.messages.size())));
  }
  return chat;
}

// Each reply, after the index of its message.
std::string replies(const std::string& source, const Chat& chat) {
  const ChatTemplate writer = make(source);
  const jinja::Rendering whole = writer.render(chat);
  std::string shown;
  for (const auto& [message, span] : writer.find_replies(chat, whole)) {
    shown += fmt::format("{}={} ", message, whole.text.substr(span.begin, span.end - span.begin));
  }
  return shown;
}

TEST(ChatReplies, RunFromThePromptToTheClosingMark) {
  const std::string sources[] = {
      looped(kTurn),
      looped(kTurn) + "\n\n\n",
      looped(kTurn, "<a>"),
      looped(kTurn, "<a><think>"),
      looped(kTurn, "{% if add_generation_prompt %}<a><think></think>{% endif %}"),
      looped(kTurn + std::string("{{ '<a><think>' if loop.last and add_generation_prompt }}"), ""),
      "{% for i in range(messages|length) %}{% set m = messages[i] %}" + std::string(kTurn) +
          "{% endfor %}<a><think>",
      "{% macro all() %}" + looped(kTurn, "<a><think>") + "{% endmacro %}.{{ all() }}",
      "{% set n = namespace(s='') %}" +
          looped("{% set n.s = n.s ~ '<' ~ m.role[0] ~ '>' ~ m.content ~ '</>' %}",
                 "{{ n.s }}{{ '<a><think>' if add_generation_prompt }}"),
  };
  for (const std::string& source : sources) {
    EXPECT_EQ(replies(source, chat_of("suauau")), "2=2</> 4=4</> ") << source;
  }
  EXPECT_EQ(replies(looped(kTurn), chat_of("aua")), "0=0</> 2=2</> ");
  EXPECT_EQ(replies(looped(kTurn, "<a><think>"), chat_of("ua")), "1=1</> ");
}

TEST(ChatReplies, LeaveOutAsMuchOfAThoughtAsThePromptGives) {
  const std::string turn =
      "<{{ m.role[0] }}>{{ '<t></t>' if loop.last and m.role == 'assistant' }}{{ m.content }};";
  const std::string source =
      looped(turn, "{% if add_generation_prompt %}<a>{{ '<t></t>' if quick }}{% endif %}");
  EXPECT_EQ(replies(source, chat_of("uaua")), "1=1; 3=<t></t>3; ");
  EXPECT_EQ(replies(source, chat_of("uaua", {{"quick", Value::boolean(true)}})), "1=1; 3=3; ");
}

TEST(ChatReplies, LeaveOutResultsThatAreWrittenWithinTheCall) {
  const std::string source =
      "{% for m in messages if m.role != 'tool' %}<{{ m.role[0] }}>{{ m.content }}"
      "{% if m.role == 'assistant' %}{% for r in messages if r.role == 'tool' %}<r>{{ r.content }}"
      "{% else %}<r>{% endfor %}{% endif %};{% endfor %}";
  EXPECT_EQ(replies(source + kPrompt, chat_of("uatt")), "1=1 1=; ");
}

TEST(ChatReplies, AreTheGenerationsIfThereAreAny) {
  const std::string marked =
      "{% if m.role == 'assistant' %}{% generation %}{{ m.content }}"
      "{% endgeneration %}-{% generation %};{% endgeneration %}{% endif %}";
  EXPECT_EQ(replies(looped(marked), chat_of("uaua")), "1=1 1=; 3=3 3=; ");
  EXPECT_EQ(replies("{% for c in messages|map(attribute='content') if c|int is odd %}"
                    "{% generation %}{{ c }}{% endgeneration %}{% endfor %}",
                    chat_of("uaua")),
            "1=1 3=3 ");
}

TEST(ChatReplies, AreRefusedWhereTheTextDoesNotShowThem) {
  EXPECT_TRUE(test::refuses([] { replies("{{ messages|length }}", chat_of("uaua")); },
                            "t.jinja does not show where messages[1] lies"));
}

TEST(ChatReplies, TakeLinearWorkInLongChats) {
  const std::string sources[] = {
      looped(kTurn), looped(kTurn, "<a><think>"),
      looped("{{ loop.index if m.role != 'assistant' }}" + std::string(kTurn)),
      "{% set all %}" + looped(kTurn) + "{% endset %}{{ all|trim }}"};
  for (const std::string& source : sources) {
    for (const std::string& roles :
         {"s" + jinja::repeat("ua", 300), "su" + jinja::repeat("at", 300)}) {
      const ChatTemplate writer = make(source);
      const Chat chat = chat_of(roles);
      const jinja::Rendering whole = writer.render(chat);
      size_t rendered = 0;
      const auto found = locate_replies(chat, whole, [&](const Chat& part, bool prompt) {
        rendered += part.messages.size();
        Value::Fields variables = {{"messages", Value::list(part.messages)},
                                   {"add_generation_prompt", Value::boolean(prompt)}};
        return jinja::render(jinja::parse_template(source), variables);
      });
      EXPECT_LT(rendered, 20 * roles.size()) << source;
      ASSERT_EQ(found.size(), 300);
      for (const auto& [message, span] : found) {
        ASSERT_EQ(whole.text.substr(span.begin - 3, span.end - span.begin + 3),
                  fmt::format("<a>{}</>", message));
      }
    }
  }
}

TEST(ChatReplies, AreExactWhereNoExcerptShowsThem) {
  std::string expected;
  for (int i = 1; i < 40; i += 2) expected += fmt::format("{}={}@{}; ", i, i, i);
  EXPECT_EQ(replies(looped("<{{ m.role[0] }}>{{ m.content }}@{{ loop.index0 }};"),
                    chat_of(jinja::repeat("ua", 20))),
            expected);
}

TEST(ChatTemplate, RefusesAChatThatItWouldDropAPartOf) {
  const Chat chat{literal("[{'role': 'system', 'content': 'a'}, {'role': 'assistant', 'content': "
                          "'a', 'tool_calls': [{'function': {'name': 'a', 'arguments': {'a': 1}}}, "
                          "{'function': {'name': 'a'}}]}]")
                      .items(),
                  {{"tools", literal("[{'function': {'name': 'a'}}]")}}};
  const auto check = [&](const std::string& source) {
    const ChatTemplate writer = make(source);
    writer.check_nothing_dropped(chat);
  };
  const std::pair<std::string, const char*> cases[] = {
      {"{{ messages[1] }}{{ tools }}", "drops the content of messages[0]"},
      {looped("{{ m.content }}", "{{ tools }}"), "drops the tool call of messages[1]"},
      {looped("{{ m.content }}{{ m.tool_calls|first }}", "{{ tools }}"), "drops the tool call"},
      {looped("{{ m.content }}{{ m.tool_calls|join(attribute='function.name') }}", "{{ tools }}"),
       "drops the arguments of the tool call"},
      {looped("{{ m.tool_calls or m.content }}", "{{ tools }}"), "the content of messages[1]"},
      {"{{ messages }}", "drops the tools"},
  };
  for (const auto& each : cases)
    EXPECT_TRUE(test::refuses([&] { check(each.first); }, each.second));
  check("{{ messages|tojson|upper }}{{ tools|e }}");
}

TEST(ChatTemplate, GetsPartsOnlyIfItReadsThem) {
  const Chat chat{literal("[{'role': 'user', 'content': [{'type': 'text', 'text': 'a'}, "
                          "{'type': 'text', 'text': 'b'}]}]")
                      .items()};
  const auto text = [&](const char* turn) { return make(looped(turn)).render(chat).text; };
  EXPECT_EQ(text("{{ m.content|join('+', 'text') }}"), "a+b");
  EXPECT_EQ(text("{{ '>' + m.content }}"), ">ab");
  EXPECT_EQ(text("{{ m.content }}"), "ab");
  EXPECT_EQ(text("{{ m.content if m.content is string }}"), "ab");
}

TEST(ChatTemplate, KnowsTheMarkThatEndsAReply) {
  EXPECT_EQ(make(looped(kTurn, "<a>")).closing_mark(), "</>");
  EXPECT_EQ(make(looped("{{ m.content }} [END]\n")).closing_mark(), "[END]");
  EXPECT_EQ(make(looped("<{{ m.role }}>\n{{ m.content }}\n", "")).closing_mark(), "<user>");
  EXPECT_EQ(make(looped("{{ m.content }}\n", "")).closing_mark(), "");
}

TEST(ChatSettings, ChooseTheTemplateAsTransformersDoes) {
  const auto texts = [](const std::map<std::string, std::string>& files) {
    const ChatTemplate writer(ChatSettings::read(files, "model"));
    return writer.render(chat_of("u")).text + " " +
           writer.render(chat_of("u", {{"tools", literal("[1]")}})).text;
  };
  const std::pair<std::string, std::string> listed = {
      "tokenizer_config.json", R"({"chat_template": [{"name": "tool_use", "template": "T"},
         {"name": "default", "template": "D"}, {"name": "rag", "template": "{%"}]})"};
  const std::string tool_file = "additional_chat_templates/tool_use.jinja";
  EXPECT_EQ(texts({listed}), "D T");
  EXPECT_EQ(texts({{listed.first, R"({"chat_template": {"default": "D", "tool_use": "T"}})"}}),
            "D T");
  EXPECT_EQ(texts({listed, {kChatTemplateFile, "d"}}), "d d");
  EXPECT_EQ(texts({listed, {kChatTemplateFile, "d"}, {tool_file, "t"}}), "d t");
  EXPECT_TRUE(test::refuses([&] { texts({{kChatTemplateFile, "d"}, {tool_file, "{{ a.b }}"}}); },
                            "model/" + tool_file));
}

TEST(ChatSettings, GiveTheTemplateEveryNamedToken) {
  const ChatSettings settings = ChatSettings::read(
      {{kChatTemplateFile, "{{ bos_token }}{{ eos_token }}{{ boi_token }}{{ eot_token }}"},
       {"tokenizer_config.json", R"({"bos_token": null, "eos_token": {"content": "E"},
          "add_bos_token": true, "boi_token": "I", "extra_special_tokens": {"eot_token": "T"}})"}},
      "");
  EXPECT_EQ(ChatTemplate(settings).render(chat_of("u")).text, "EIT");
  EXPECT_TRUE(test::refuses([] { make("{{ bos_token }}"); }, "uses bos_token"));
}

}  // namespace
}  // namespace propane::text
