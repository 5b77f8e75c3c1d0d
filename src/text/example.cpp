#include "text/example.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"

namespace propane::text {
namespace {

using jinja::Value;
using Holds = Value::Kind;

const Value& require_kind(const Value& value, Holds kind, const std::string& name,
                          const char* wanted) {
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): no caller keeps it past a statement.
  if (value.is(kind)) return value;
  throw Error("{} is {}, and must be {}; mend or remove this row", name,
              value.is(Holds::kUndefined) ? "missing" : value.kind_name(), wanted);
}

[[noreturn]] void refuse_fields(const Value& record) {
  std::string names;
  for (const auto& [name, value] : record.fields()) {
    if (!value.is_null()) names += (names.empty() ? "" : ", ") + to_json(name);
  }
  throw Error(
      "has {:.200}, and needs \"text\", or \"prompt\" and \"completion\", or \"messages\"; rename "
      "the fields, or remove this row",
      names.empty() ? "no field with a value" : names);
}

Value message_of(const char* role, const Value& content) {
  return Value::dict({{"role", Value::string(role)}, {"content", content}});
}

// Templates drop a role that they do not know and content that is not a string, without a word.
Value checked_message(const Value& message, size_t index, const ChatTemplate& chat_template) {
  const std::string name = fmt::format("messages[{}]", index);
  require_kind(message, Holds::kDict, name, "an object with a role and content");
  const Value role = message.field("role");
  if (!chat_template.knows_role(
          require_kind(role, Holds::kString, name + ".role", "a string").text())) {
    throw Error("{}.role is {:.100}; use system, user, assistant or tool", name, role.json());
  }
  const Value content = message.field("content");
  std::string text;
  if (content.is(Holds::kList)) {
    for (const Value& part : content.items()) {
      text += require_kind(part.field("text"), Holds::kString, "the text of a part of " + name,
                           "a string")
                  .text();
    }
  } else if (!content.is_null() || !message.field("tool_calls").is_true()) {
    text = require_kind(content, Holds::kString, name + ".content", "a string").text();
  }
  // Exports from tables fill in null for every field that some other message has.
  Value::Fields fields = message.fields();
  std::erase_if(fields, [](const auto& f) { return f.first == "content" || f.second.is_null(); });
  fields.emplace_back("content", Value::string(std::move(text)));
  return Value::dict(std::move(fields));
}

}  // namespace

Example ExampleMaker::make(const Value& record) const {
  const Value prompt = record.field("prompt");
  const Value completion = record.field("completion");
  if (prompt.is(Holds::kList) && !completion.is_null()) {
    Value::Items messages = prompt.items();
    const size_t first_reply = messages.size();
    require_kind(completion, Holds::kList, "\"completion\"", "a list, as the prompt is");
    for (const Value& message : completion.items()) messages.push_back(message);
    return from_chat(record, messages, first_reply);
  }
  if (!prompt.is_null() && !completion.is_null()) {
    require_kind(prompt, Holds::kString, "\"prompt\"", "a string");
    require_kind(completion, Holds::kString, "\"completion\"", "a string");
    if (!chat_.source.empty()) {
      return from_chat(record, {message_of("user", prompt), message_of("assistant", completion)},
                       0);
    }
    Example example = from_text(prompt.text(), completion.text());
    example.has_prompt = true;
    return example;
  }
  if (const Value messages = record.field("messages"); !messages.is_null()) {
    return from_chat(record, require_kind(messages, Holds::kList, "\"messages\"", "a list").items(),
                     0);
  }
  const Value text = record.field("text");
  if (text.is_null()) refuse_fields(record);
  return from_text("", require_kind(text, Holds::kString, "\"text\"", "a string").text());
}

Example ExampleMaker::from_text(const std::string& prompt, const std::string& completion) const {
  const size_t size = prompt.size() + completion.size();
  if (size == 0) return {};
  Example example = encode(prompt + completion, {{prompt.size(), size}});
  std::vector<int32_t>& ids = example.ids;
  const Frame frame = tokenizer_.frame();
  if (std::mismatch(frame.before.begin(), frame.before.end(), ids.begin(), ids.end()).first !=
      frame.before.end()) {
    ids.insert(ids.begin(), frame.before.begin(), frame.before.end());
    example.is_target.insert(example.is_target.begin(), frame.before.size(), !mask_prompt_);
  }
  ids.insert(ids.end(), frame.after.begin(), frame.after.end());
  if (eos_ && (ids.empty() || ids.back() != *eos_)) ids.push_back(*eos_);
  example.is_target.resize(ids.size(), true);
  if (!ids.empty()) example.is_target[0] = false;
  return example;
}

Example ExampleMaker::from_chat(const Value& record, const Value::Items& messages,
                                size_t first_reply) const {
  if (messages.empty()) return {.has_prompt = true};
  const ChatTemplate& writer = chat_template();
  Chat chat;
  for (const Value& message : messages) {
    chat.messages.push_back(checked_message(message, chat.messages.size(), writer));
  }
  if (const Value more = record.field("chat_template_kwargs"); !more.is_null()) {
    chat.variables =
        require_kind(more, Holds::kDict, "\"chat_template_kwargs\"", "an object").fields();
  }
  if (const Value tools = record.field("tools"); !tools.is_null()) {
    chat.variables.emplace_back("tools", require_kind(tools, Holds::kList, "\"tools\"", "a list"));
  }
  jinja::Rendering whole = writer.render(chat);
  std::vector<jinja::Span> replies;
  if (mask_prompt_) replies = writer.find_replies(chat, whole, first_reply);
  Example example = encode(std::move(whole.text), replies);
  if (!example.ids.empty()) example.is_target[0] = false;
  example.has_prompt = true;
  return example;
}

// The text is tokenized whole, as the model will meet it. A token that has any part in a span
// counts.
Example ExampleMaker::encode(std::string text, const std::vector<jinja::Span>& targets) const {
  Encoding encoding = tokenizer_.encode_with_offsets(text);
  const std::vector<size_t>& starts = encoding.offsets;
  std::vector<bool> is_target(starts.size(), !mask_prompt_);
  for (const jinja::Span& span : targets) {
    if (span.begin == span.end) continue;
    auto first = std::upper_bound(starts.begin(), starts.end(), span.begin);
    // Several tokens may share a character.
    if (first != starts.begin()) first = std::lower_bound(starts.begin(), first, *(first - 1));
    const auto last = std::lower_bound(first, starts.end(), span.end);
    std::fill_n(is_target.begin() + (first - starts.begin()), last - first, true);
  }
  return {std::move(text), std::move(encoding.ids), std::move(is_target)};
}

const ChatTemplate& ExampleMaker::chat_template() const {
  if (chat_.source.empty()) {
    throw Error(
        "is a chat, and the tokenizer has no chat template; use the model's Instruct version, give "
        "one with --chat-template FILE, or write rows of \"prompt\" and \"completion\"");
  }
  const std::scoped_lock lock(mutex_);
  if (!template_) template_.emplace(chat_);
  return *template_;
}

}  // namespace propane::text
