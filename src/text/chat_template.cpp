#include "text/chat_template.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "base/json.h"
#include "base/text_input.h"

namespace propane::text {
namespace {

using jinja::Span;
using jinja::Value;

constexpr const char* kWayRound =
    "give another template with --chat-template FILE, or render the chats yourself and give rows "
    "of \"prompt\" and \"completion\" with --chat-template none";

// Either a string or an object that has one.
std::string spelling_of(const Json& token) {
  if (token.is_null()) return "";
  return (token.dump().starts_with('{') ? token["content"] : token).string();
}

void read_special_tokens(const Json& config, ChatSettings& settings) {
  for (const char* name : {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token",
                           "cls_token", "mask_token"}) {
    if (config[name].is_absent()) continue;
    std::string& token = settings.special_tokens[name];
    if (token.empty()) token = spelling_of(config[name]);
  }
}

void read_templates(const Json& field, ChatSettings& settings) {
  if (!field.is_null() && !field.is_array()) {
    settings.source = field.string();
    return;
  }
  for (const Json& named : field.items()) {
    if (named["name"].string() == "default") settings.source = named["template"].string();
    if (named["name"].string() == "tool_use") settings.tool_source = named["template"].string();
  }
}

bool mentions_variable(const jinja::Node& node, const std::string& name) {
  return (node.kind == jinja::Node::Kind::kVariable && node.name == name) ||
         std::any_of(node.parts.begin(), node.parts.end(),
                     [&](const jinja::Node& part) { return mentions_variable(part, name); });
}

// What the template's loop wrote for `message`, if that was in one piece.
std::optional<Span> pass_for(const jinja::Rendering& whole, const Value& message) {
  const auto is_own = [&](const auto& pass) { return pass.first.is_same_dict(message); };
  if (std::count_if(whole.passes.begin(), whole.passes.end(), is_own) != 1) return std::nullopt;
  return std::find_if(whole.passes.begin(), whole.passes.end(), is_own)->second;
}

// A thinking model's prompt has a last line, which opens the thought, that its earlier turns lack.
std::optional<size_t> header_length(std::string_view turn, std::string_view prompt) {
  if (const size_t at = turn.find(prompt); at != std::string_view::npos) return at + prompt.size();
  prompt = prompt.substr(0, prompt.substr(0, prompt.size() - 1).rfind('\n') + 1);
  return !prompt.empty() && turn.starts_with(prompt) ? std::optional(prompt.size()) : std::nullopt;
}

}  // namespace

ChatSettings ChatSettings::read(const std::map<std::string, std::string>& files,
                                const std::string& folder) {
  ChatSettings settings;
  const auto path_of = [&](const std::string& name) {
    return folder.empty() ? name : folder + "/" + name;
  };
  const auto text_of = [&](const std::string& name) {
    const std::string_view text = files.at(name);
    return text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
  };
  for (const std::string name : {"tokenizer_config.json", "special_tokens_map.json"}) {
    if (!files.contains(name)) continue;
    const Json config = Json::parse(text_of(name), path_of(name), "get the model's file again");
    read_special_tokens(config, settings);
    read_templates(config["chat_template"], settings);
    if (!config["chat_template"].is_null()) settings.origin = path_of(name);
  }
  if (files.contains(kChatTemplateFile)) {
    settings.source = text_of(kChatTemplateFile);
    settings.tool_source.clear();
    settings.origin = path_of(kChatTemplateFile);
  }
  return settings;
}

std::string read_template_file(const std::string& path) {
  if (!std::filesystem::is_regular_file(path) || extension_of(path) == ".json") {
    throw Error("--chat-template {}: is not a template; give a file of Jinja, such as a {}", path,
                kChatTemplateFile);
  }
  std::string source = read_text(path);
  if (source.empty()) throw Error("--chat-template {}: is empty; give a template", path);
  return source;
}

ChatTemplate::ChatTemplate(ChatSettings settings, std::string way_round)
    : settings_(std::move(settings)),
      way_round_(way_round.empty() ? kWayRound : std::move(way_round)) {
  try {
    root_ = jinja::parse_template(settings_.source);
    if (!settings_.tool_source.empty()) tool_root_ = jinja::parse_template(settings_.tool_source);
  } catch (const Error& error) {
    throw Error("{}: the chat template cannot be used, at its {}; {}", settings_.origin,
                error.what(), way_round_);
  }
  // transformers would take these from the tokenizer's class, which only Python can tell.
  for (const std::string name : {"bos_token", "eos_token"}) {
    if (settings_.special_tokens.contains(name) || !mentions_variable(root_, name)) continue;
    throw Error(
        "{}: the chat template uses {}, which tokenizer_config.json does not give; add it there, "
        "or {}",
        settings_.origin, name, way_round_);
  }
}

bool ChatTemplate::knows_role(const std::string& role) const {
  return role == "system" || role == "user" || role == "assistant" || role == "tool" ||
         settings_.source.find("'" + role + "'") != std::string::npos ||
         settings_.source.find('"' + role + '"') != std::string::npos;
}

void ChatTemplate::refuse(const std::string& cause) const {
  throw Error("the chat template of {} {}; mend this row, {}", settings_.origin, cause, way_round_);
}

jinja::Rendering ChatTemplate::run(const Chat& chat, size_t messages, bool prompt) const {
  Value::Fields variables = {{"tools", Value::none()}, {"documents", Value::none()}};
  for (const auto& [name, token] : settings_.special_tokens) {
    if (!token.empty()) variables.emplace_back(name, Value::string(token));
  }
  variables.insert(variables.end(), chat.variables.begin(), chat.variables.end());
  variables.emplace_back("messages",
                         Value::list({chat.messages.begin(), chat.messages.begin() + messages}));
  variables.emplace_back("add_generation_prompt", Value::boolean(prompt));
  const bool uses_tools = tool_root_ && !Value::dict(chat.variables).field("tools").is_null();
  return jinja::render(uses_tools ? *tool_root_ : root_, std::move(variables));
}

jinja::Rendering ChatTemplate::render(const Chat& chat) const {
  try {
    return run(chat, chat.messages.size(), false);
  } catch (const Error& error) {
    refuse(fmt::format("stops at its {}", error.what()));
  }
}

std::string ChatTemplate::prompt(const Chat& chat) const {
  try {
    return run(chat, chat.messages.size(), true).text;
  } catch (const Error& error) {
    throw Error("{}: the chat template stops at its {}; {}", settings_.origin, error.what(),
                way_round_);
  }
}

// The length of the rendering of the first `messages`, if `whole` starts with it.
std::optional<size_t> ChatTemplate::shared_length(const Chat& chat, size_t messages, bool prompt,
                                                  const std::string& whole) const {
  if (messages == 0) return std::nullopt;
  try {
    const std::string start = run(chat, messages, prompt).text;
    return whole.starts_with(start) ? std::optional(start.size()) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;  // A template may refuse a part of a chat that it takes whole.
  }
}

std::optional<std::string> ChatTemplate::generation_prompt(const Chat& chat) const {
  const Chat probe{
      {Value::dict({{"role", Value::string("user")}, {"content", Value::string("?")}})},
      chat.variables};
  const std::string prompted = run(probe, 1, true).text;
  const std::optional<size_t> length = shared_length(probe, 1, false, prompted);
  return length ? std::optional(prompted.substr(*length)) : std::nullopt;
}

// Rendering the chat up to a reply, and then with it, shows where it lies. Not so where a template
// writes the last reply unlike the others, as Qwen3's does: then what the template's loop wrote
// for that message shows it.
Span ChatTemplate::find_reply(const Chat& chat, const jinja::Rendering& whole, size_t index) const {
  std::optional<size_t> begin = shared_length(chat, index, true, whole.text);
  std::optional<size_t> end = shared_length(chat, index + 1, false, whole.text);
  if (const std::optional<Span> pass = pass_for(whole, chat.messages[index])) {
    const std::string_view text = whole.text;
    if (const auto prompt = begin ? std::nullopt : generation_prompt(chat)) {
      const auto header = header_length(text.substr(pass->begin, pass->end - pass->begin), *prompt);
      if (header) begin = pass->begin + *header;
    }
    if (!end && begin >= pass->begin) end = pass->end;
    // Llama 3's first template ends with a generation prompt, asked for or not.
    if (begin && end > pass->end &&
        text.substr(0, *begin).ends_with(text.substr(pass->end, *end - pass->end))) {
      end = pass->end;
    }
  }
  if (begin && end && *begin < *end) return {*begin, *end};
  refuse(fmt::format("does not show where messages[{}] lies, which --mask-prompt needs", index));
}

std::vector<Span> ChatTemplate::find_replies(const Chat& chat, const jinja::Rendering& whole,
                                             size_t first) const {
  if (!whole.generations.empty()) {
    const size_t earlier = first > 0 ? run(chat, first, false).generations.size() : 0;
    return {whole.generations.begin() + std::min(earlier, whole.generations.size()),
            whole.generations.end()};
  }
  std::vector<Span> replies;
  for (size_t i = first; i < chat.messages.size(); ++i) {
    if (chat.messages[i].field("role").text() != "assistant") continue;
    replies.push_back(find_reply(chat, whole, i));
  }
  return replies;
}

std::vector<Reply> ChatTemplate::find_replies(const Chat& chat,
                                              const jinja::Rendering& whole) const {
  std::vector<Reply> replies;
  size_t message = 0;
  for (const Span& span : find_replies(chat, whole, 0)) {
    while (message + 1 < chat.messages.size() &&
           chat.messages[message].field("role").text() != "assistant") {
      ++message;
    }
    replies.push_back({std::min(message++, chat.messages.size() - 1), span});
  }
  return replies;
}

void ChatTemplate::check_nothing_dropped(const Chat& chat, const jinja::Rendering& whole) const {
  for (size_t i = 0; i < chat.messages.size(); ++i) {
    const Value calls = chat.messages[i].field("tool_calls");
    for (const Value& call : calls.is(Value::Kind::kList) ? calls.items() : Value::Items()) {
      if (whole.text.find(call.field("function").field("name").print()) == std::string::npos) {
        refuse(fmt::format("drops the tool call of messages[{}]", i));
      }
    }
  }
}

std::string ChatTemplate::closing_mark() const {
  const auto message = [](const char* role, const std::string& content) {
    return Value::dict({{"role", Value::string(role)}, {"content", Value::string(content)}});
  };
  const std::string reply = "\uE000";  // For private use, so in no template.
  const std::string whole = render({{message("user", "?"), message("assistant", reply)}}).text;
  const size_t begin = whole.find(reply);
  if (begin == std::string::npos) return "";
  std::string_view mark = jinja::strip_left(std::string_view(whole).substr(begin + reply.size()));
  mark = mark.substr(0, mark.find('\n'));
  if (mark.starts_with('<')) mark = mark.substr(0, mark.find('>') + 1);
  return std::string(jinja::strip_right(mark));
}

}  // namespace propane::text
