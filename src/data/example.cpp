#include "data/example.h"

#include <algorithm>
#include <functional>

#include "base/json.h"
#include "base/refusal.h"
#include "data/messages.h"
#include "data/records.h"
#include "data/version1.h"

namespace propane::data {
namespace {

using jinja::Span;
using jinja::strip;
using jinja::Value;
using text::kProbe;
using Kind = Row::Kind;

// Templates drop a role that they do not know, without a word.
void check_roles(text::Chat& chat, const text::ChatTemplate& chat_template) {
  for (size_t i = 0; i < chat.messages.size(); ++i) {
    const Value role = chat.messages[i].field("role");
    if (chat_template.knows_role(role.text())) continue;
    if (role.text() != "developer") {  // That is OpenAI's newer name for the system.
      throw Error("messages[{}].role is {:.100}; use system, user, assistant or tool", i,
                  role.json());
    }
    chat.messages[i] = with_field(chat.messages[i], "role", Value::string("system"));
  }
}

// Gives the chat with an object for each call's arguments that were a string of JSON, and adds
// those strings to `spellings`.
text::Chat with_parsed_arguments(text::Chat chat, std::vector<Value>& spellings) {
  const auto parse = [&](const Value& function) {
    const Value arguments = function.field("arguments");
    if (!arguments.is(Value::Kind::kString)) return function;
    const Value parsed = parse_embedded_json(arguments.text());
    if (!parsed.is(Value::Kind::kDict)) return function;
    spellings.push_back(arguments);
    return with_field(function, "arguments", parsed);
  };
  for (Value& message : chat.messages) {
    if (message.field("tool_calls").is_null()) continue;
    Value::Items calls = message.field("tool_calls").items();
    for (Value& call : calls) {
      const Value function = call.field("function");
      call = function.is_null() ? parse(call) : with_field(call, "function", parse(function));
    }
    message = with_field(message, "tool_calls", Value::list(std::move(calls)));
  }
  return chat;
}

// OpenAI's files hold a call's arguments as a string. A few templates copy such a string, but most
// expect an object, and would fail on it or put it in quotes.
jinja::Rendering render_with_calls(text::Chat& chat, const text::ChatTemplate& chat_template) {
  std::vector<Value> spellings;
  text::Chat parsed = with_parsed_arguments(chat, spellings);
  if (!spellings.empty()) {
    try {
      jinja::Rendering whole = chat_template.render(chat);
      const auto has = [&](const std::string& text) {
        return whole.text.find(text) != std::string::npos;
      };
      const auto is_copied = [&](const Value& each) {
        return has(each.text()) && !has(each.json());
      };
      if (std::ranges::all_of(spellings, is_copied)) return whole;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the template needs objects.
    }
    chat = std::move(parsed);
  }
  return chat_template.render(chat);
}

// Returns what `write` puts after the probe, or nothing if the template takes no such chat.
std::optional<std::string> text_after_probe(const std::function<std::string()>& write) {
  try {
    const std::string whole = write();
    const size_t at = whole.rfind(kProbe);
    if (at == std::string::npos) return std::nullopt;
    return std::string(strip(std::string_view(whole).substr(at + kProbe.size())));
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

std::optional<std::string> text_after_reply(const text::ChatTemplate& chat_template) {
  const text::Chat chat{
      {make_message("user", "?"), make_message("assistant", std::string(kProbe))}};
  return text_after_probe([&] { return chat_template.render(chat).text; });
}

Example ExampleMaker::make(const Value& record) const {
  Row row = options_.as_version1 ? version1::read_row(record) : read_row(record);
  if (row.kind != Kind::kTokens) tokenizer_();  // Its lack explains more than that of a template.
  const bool goes_on =
      row.kind == Kind::kDocument || (row.kind == Kind::kTokens && row.is_learned.empty());
  Example example = row.kind == Kind::kTokens ? from_tokens(std::move(row))
                    : row.kind == Kind::kChat ? from_chat(std::move(row))
                    : row.kind == Kind::kPair ? from_pair(std::move(row))
                                              : from_text(row.kind, row.prompt, row.completion);
  if (!example.ids.empty()) example.is_target[0] = false;
  example.goes_on = goes_on;
  return example;
}

Example ExampleMaker::from_tokens(Row row) const {
  if (row.is_learned.empty() && options_.mask_prompt) {
    throw Refusal("has no \"labels\" to tell its prompt from its reply",
                  {advise("leave out", Setting::kMaskPrompt)});
  }
  row.is_learned.resize(row.ids.size(), true);
  return {Kind::kTokens, "", std::move(row.ids), std::move(row.is_learned)};
}

Example ExampleMaker::from_text(Kind kind, const std::string& prompt,
                                const std::string& completion) const {
  const size_t size = prompt.size() + completion.size();
  if (size == 0) return {kind};
  const bool masks = options_.mask_prompt;
  Example example = encode(kind, prompt + completion, {{masks ? prompt.size() : 0, size}});
  std::vector<int32_t>& ids = example.ids;
  const text::Frame frame = tokenizer_().frame();
  if (std::ranges::mismatch(frame.before, ids).in1 != frame.before.end()) {
    ids.insert(ids.begin(), frame.before.begin(), frame.before.end());
    example.is_target.insert(example.is_target.begin(), frame.before.size(), !masks);
  }
  ids.insert(ids.end(), frame.after.begin(), frame.after.end());
  if (options_.eos && (ids.empty() || ids.back() != *options_.eos)) ids.push_back(*options_.eos);
  example.is_target.resize(ids.size(), true);
  return example;
}

// A pair may be in the template's form already. trl takes every pair as it is.
bool ExampleMaker::has_template_in(const std::string& prompt) const {
  const std::string& before = reply_format().before_reply;
  const std::string first_mark = before.substr(0, before.find('\n'));
  if (options_.as_version1 || first_mark.find_first_of("<[") == std::string::npos ||
      prompt.find(first_mark) == std::string::npos) {
    return false;
  }
  if (strip(prompt).ends_with(before)) return true;
  throw Refusal(
      fmt::format("has the chat template's {} in its prompt, and would get the template twice",
                  to_json(first_mark)),
      {advise("to take the rows as they are written, give", Setting::kChatTemplate, "none")});
}

Row ExampleMaker::before_reply(Row row) const {
  if (row.kind == Kind::kDocument) return {Kind::kText, row.completion};
  if (row.kind == Kind::kText) return row;
  if (row.kind == Kind::kTokens) {
    const auto reply = std::find(row.is_learned.rbegin(), row.is_learned.rend(), true);
    const int64_t given = row.is_learned.rend() - std::find(reply, row.is_learned.rend(), false);
    if (given > 0) row.ids.resize(given);
    return row;
  }
  if (row.kind == Kind::kPair && options_.chat.source.empty())
    return {Kind::kText, row.prompt + row.joint};
  if (row.kind == Kind::kPair && has_template_in(row.prompt)) return {Kind::kText, row.prompt};
  Value::Items& messages = row.chat.messages;
  if (!messages.empty() && messages.back().field("role").text() == "assistant") messages.pop_back();
  if (messages.empty()) throw Error("has no message to answer; add one, or remove this row");
  const text::ChatTemplate& chat_template = reply_format().chat_template;
  check_roles(row.chat, chat_template);
  render_with_calls(row.chat, chat_template);
  chat_template.check_nothing_dropped(row.chat);
  return {.kind = Kind::kChat, .chat = std::move(row.chat)};
}

Example ExampleMaker::from_pair(Row row) const {
  if (options_.chat.source.empty()) {
    return from_text(Kind::kText, row.prompt + row.joint, row.completion);
  }
  if (!has_template_in(row.prompt)) return from_chat(std::move(row));
  const std::string& after = reply_format().after_reply;
  const std::string whole =
      row.prompt + row.completion + (strip(row.completion).ends_with(after) ? "" : after);
  return encode(Kind::kChat, whole, {{options_.mask_prompt ? row.prompt.size() : 0, whole.size()}});
}

Example ExampleMaker::from_chat(Row row) const {
  text::Chat& chat = row.chat;
  if (chat.messages.empty()) return {Kind::kChat};
  const text::ChatTemplate& chat_template = reply_format().chat_template;
  check_roles(chat, chat_template);
  jinja::Rendering whole =
      options_.as_version1 ? chat_template.render(chat) : render_with_calls(chat, chat_template);
  if (!options_.as_version1) chat_template.check_nothing_dropped(chat);
  std::vector<Span> targets;
  // A row that weighs its messages has said what is to be learned, with or without the flag.
  if (options_.mask_prompt || !row.is_learned.empty()) {
    row.is_learned.resize(chat.messages.size(), true);
    for (const auto& [message, span] : chat_template.find_replies(chat, whole)) {
      if (message >= row.first_reply && row.is_learned[message]) targets.push_back(span);
    }
  } else {
    targets = {{0, whole.text.size()}};
  }
  Example example = encode(Kind::kChat, std::move(whole.text), targets);
  const auto is_reply = [](const Value& message) {
    return message.field("role").text() == "assistant";
  };
  chat.messages.erase(std::ranges::find_if(chat.messages, is_reply), chat.messages.end());
  example.request = std::move(chat);
  return example;
}

// The text is tokenized whole, as the model will meet it. A token that has any part in a span
// counts.
Example ExampleMaker::encode(Kind kind, std::string text, const std::vector<Span>& targets) const {
  text::Encoding encoding = tokenizer_().encode_with_offsets(text);
  const std::vector<size_t>& starts = encoding.offsets;
  std::vector<bool> is_target(starts.size());
  for (const Span& span : targets) {
    if (span.begin == span.end) continue;
    auto first = std::upper_bound(starts.begin(), starts.end(), span.begin);
    // Several tokens may share a character.
    if (first != starts.begin()) first = std::lower_bound(starts.begin(), first, *(first - 1));
    const auto last = std::lower_bound(first, starts.end(), span.end);
    std::fill_n(is_target.begin() + (first - starts.begin()), last - first, true);
  }
  return {kind, std::move(text), std::move(encoding.ids), std::move(is_target)};
}

const ExampleMaker::ReplyFormat& ExampleMaker::reply_format() const {
  if (options_.chat.source.empty()) {
    throw Refusal("is a chat, and the tokenizer has no chat template",
                  {advise("use the model's Instruct version"),
                   advise("give one with", Setting::kChatTemplate, "FILE"),
                   advise(R"(write rows of "prompt" and "completion")")});
  }
  const std::scoped_lock lock(mutex_);
  if (!reply_format_) {
    text::ChatTemplate chat_template(options_.chat);
    const text::Chat request{{make_message("user", std::string(kProbe))}};
    std::string before =
        text_after_probe([&] { return chat_template.prompt(request); }).value_or("");
    std::string after = text_after_reply(chat_template).value_or("");
    reply_format_.emplace(
        ReplyFormat{std::move(chat_template), std::move(before), std::move(after)});
  }
  return *reply_format_;
}

}  // namespace propane::data
