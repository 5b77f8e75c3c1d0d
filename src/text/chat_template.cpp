#include "text/chat_template.h"

#include <algorithm>

#include "text/chat_omissions.h"

namespace propane::text {
namespace {

using jinja::Value;

// Some templates, such as Gemma 4's, look at every later message for each one.
constexpr int64_t kStepsPerPairOfMessages = 16;

std::vector<Remedy> after(const char* first, std::vector<Remedy> others) {
  others.insert(others.begin(), advise(first));
  return others;
}

// Returns the first line of `text`, or less if that starts with a mark in brackets.
std::string first_mark(std::string_view text) {
  text = jinja::strip_left(text);
  text = text.substr(0, text.find('\n'));
  const size_t end = text.find(text.starts_with('<') ? '>' : ']');
  if (text.find_first_of("<[") == 0 && end != std::string_view::npos)
    text = text.substr(0, end + 1);
  return std::string(jinja::strip_right(text));
}

Value::Items with_system(Value::Items messages, const std::optional<std::string>& system) {
  const auto is_system = [](const Value& message) {
    const Value role = message.field("role");
    return role.equals(Value::string("system")) || role.equals(Value::string("developer"));
  };
  if (system && std::ranges::none_of(messages, is_system)) {
    messages.insert(messages.begin(), make_message("system", *system));
  }
  return messages;
}

}  // namespace

ChatTemplate::ChatTemplate(ChatSettings settings, std::vector<Remedy> remedies)
    : settings_(std::move(settings)), remedies_(std::move(remedies)) {
  if (remedies_.empty()) {
    remedies_ = {
        advise("give another template with", Setting::kChatTemplate, "FILE"),
        advise(R"(render the chats yourself and give rows of "prompt" and "completion" with)",
               Setting::kChatTemplate, "none")};
  }
  root_ = parse(settings_.source, settings_.origin);
  if (!settings_.tool_source.empty())
    tool_root_ = parse(settings_.tool_source, settings_.tool_origin);
}

jinja::Node ChatTemplate::parse(const std::string& source, const std::string& origin) const {
  jinja::Node root;
  try {
    root = jinja::parse_template(source);
  } catch (const Error& error) {
    throw Refusal(origin + ": the chat template cannot be used, at its " + error.what(), remedies_);
  }
  // transformers would take these from the tokenizer's class, which only Python can tell.
  for (const std::string name : {"bos_token", "eos_token"}) {
    if (settings_.special_tokens.contains(name) || !mentions_variable(root, name)) continue;
    throw Refusal(
        fmt::format("{}: the chat template uses {}, which tokenizer_config.json does not give",
                    origin, name),
        after("add it there", remedies_));
  }
  return root;
}

bool ChatTemplate::knows_role(const std::string& role) const {
  const auto is_quoted_in = [&](const std::string& source) {
    return source.find("'" + role + "'") != std::string::npos ||
           source.find('"' + role + '"') != std::string::npos;
  };
  return role == "system" || role == "user" || role == "assistant" || role == "tool" ||
         is_quoted_in(settings_.source) || is_quoted_in(settings_.tool_source);
}

bool ChatTemplate::uses_tool_template(const Chat& chat) const {
  return tool_root_ && !Value::dict(chat.variables).field("tools").is_null();
}

const std::string& ChatTemplate::origin_for(const Chat& chat) const {
  return uses_tool_template(chat) ? settings_.tool_origin : settings_.origin;
}

void ChatTemplate::refuse(const Chat& chat, std::string_view cause) const {
  throw Refusal(fmt::format("the chat template of {} {}", origin_for(chat), cause),
                after("mend this row", remedies_));
}

jinja::Rendering ChatTemplate::run(const Chat& chat, bool prompt) const {
  Value::Fields variables = {{"tools", Value::none()}, {"documents", Value::none()}};
  for (const auto& [name, token] : settings_.special_tokens) {
    if (!token.empty()) variables.emplace_back(name, Value::string(token));
  }
  variables.insert(variables.end(), chat.variables.begin(), chat.variables.end());
  variables.emplace_back("messages", Value::list(with_system(chat.messages, settings_.system)));
  variables.emplace_back("add_generation_prompt", Value::boolean(prompt));
  const int64_t messages = std::min<int64_t>(std::ssize(chat.messages), 10'000);
  return jinja::render(uses_tool_template(chat) ? *tool_root_ : root_, variables,
                       jinja::kDefaultSteps + kStepsPerPairOfMessages * messages * messages);
}

TryRender ChatTemplate::attempt() const {
  return [this](const Chat& chat, bool prompt) -> std::optional<jinja::Rendering> {
    try {
      return run(chat, prompt);
    } catch (const Error&) {
      return std::nullopt;
    }
  };
}

jinja::Rendering ChatTemplate::render(const Chat& chat) const {
  try {
    return run(fit_content(chat, attempt()), false);
  } catch (const Error& error) {
    refuse(chat, fmt::format("stops at its {}", error.what()));
  }
}

std::string ChatTemplate::prompt(const Chat& chat) const {
  try {
    return run(fit_content(chat, attempt()), true).text;
  } catch (const Error& error) {
    throw Refusal(origin_for(chat) + ": the chat template stops at its " + error.what(), remedies_);
  }
}

std::vector<Reply> ChatTemplate::find_replies(const Chat& chat,
                                              const jinja::Rendering& whole) const {
  try {
    return locate_replies(fit_content(chat, attempt()), whole, attempt());
  } catch (const Error& error) {
    refuse(chat, error.what());
  }
}

void ChatTemplate::check_nothing_dropped(const Chat& chat) const {
  const std::string omission = find_omission(fit_content(chat, attempt()), attempt()).value_or("");
  if (!omission.empty()) refuse(chat, "drops " + omission);
}

std::string ChatTemplate::closing_mark() const {
  Chat chat;
  for (const char* role : {"user", "assistant", "user"}) {
    chat.messages.push_back(make_message(role, chat.messages.empty() ? "?" : std::string(kProbe)));
    if (chat.messages.size() == 1) continue;
    const std::string whole = attempt()(chat, false).value_or(jinja::Rendering()).text;
    const size_t at = whole.find(kProbe);
    if (at == std::string::npos) continue;
    const std::string after = whole.substr(at + kProbe.size());
    std::string mark = first_mark(after.substr(0, after.find(kProbe)));
    if (!mark.empty()) return mark;
  }
  return "";
}

}  // namespace propane::text
