#include "text/chat_omissions.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"

namespace propane::text {
namespace {

using jinja::Value;
using jinja::with_field;
using Is = Value::Kind;

// A template may trim, escape or rewrite a text, so looking for the text itself proves little. Each
// is given a tag to look for, made of digits, which all of those changes keep.
constexpr std::string_view kTagStart = "730591846207";
constexpr size_t kTagDigits = 8;

class Tags {
 public:
  Chat add_to(Chat chat) {
    for (message_ = 0; message_ < chat.messages.size(); ++message_) {
      Value& message = chat.messages[message_];
      message = tag_each(message, "tool_calls",
                         [&](const Value& call) { return tag_function(call, "the tool call"); });
      message = tag_each(message, "content", [&](const Value& part) { return tag_part(part); });
      message = tag_text(message, "content", "the content");
    }
    message_ = kNoMessage;
    const auto tag_tool = [&](const Value& tool) { return tag_function(tool, "the tools"); };
    chat.variables = tag_each(Value::dict(chat.variables), "tools", tag_tool).fields();
    return chat;
  }

  [[nodiscard]] std::string first_missing_from(std::string_view text) const {
    std::vector<bool> is_found(tags_.size());
    for (size_t at = 0; (at = text.find(kTagStart, at)) != std::string_view::npos;) {
      const std::string_view digits = text.substr(at += kTagStart.size(), kTagDigits);
      size_t index = SIZE_MAX;
      std::from_chars(digits.data(), digits.data() + digits.size(), index);
      if (index < tags_.size()) is_found[index] = true;
    }
    for (size_t i = 0; i < tags_.size(); ++i) {
      const auto& [what, message, is_wanted] = tags_[i];
      if (is_found[i] == is_wanted) continue;
      return message == kNoMessage ? what : fmt::format("{} of messages[{}]", what, message);
    }
    return "";
  }

 private:
  static constexpr size_t kNoMessage = SIZE_MAX;

  struct Tag {
    const char* what;
    size_t message;
    bool is_wanted;
  };

  std::string make_tag(const char* what, bool is_wanted = true) {
    tags_.push_back({what, message_, is_wanted});
    return fmt::format("{}{:0{}}", kTagStart, tags_.size() - 1, kTagDigits);
  }

  template <class TagOne>
  static Value tag_each(const Value& dict, const std::string& key, const TagOne& tag_one) {
    if (!dict.field(key).is(Is::kList)) return dict;
    Value::Items items = dict.field(key).items();
    for (Value& item : items) item = tag_one(item);
    return with_field(dict, key, Value::list(std::move(items)));
  }

  // The tag goes last, since a template may drop the reasoning that a reply starts with.
  Value tag_text(const Value& dict, const std::string& key, const char* what) {
    const Value text = dict.field(key);
    if (!text.is(Is::kString) || jinja::strip_left(text.text()).empty()) return dict;
    return with_field(dict, key, Value::string(text.text() + make_tag(what)));
  }

  // A template that expects a string may print the list of parts, keys and all.
  Value tag_part(const Value& part) {
    if (!part.is(Is::kDict)) return part;
    return with_field(tag_text(part, "text", "the content"), make_tag("the content", false),
                      Value::none());
  }

  Value tag_function(const Value& call, const char* what) {
    if (const Value function = call.field("function"); function.is(Is::kDict)) {
      return with_field(call, "function", tag_function(function, what));
    }
    Value named = tag_text(call, "name", what);
    const Value arguments = call.field("arguments");
    if (!arguments.is(Is::kDict) || !arguments.is_true()) return named;
    const std::string tag = make_tag("the arguments of the tool call");
    return with_field(named, "arguments", with_field(arguments, "x", Value::string(tag)));
  }

  std::vector<Tag> tags_;
  size_t message_ = 0;
};

Value joined(const Value& parts) {
  std::string text;
  for (const Value& part : parts.items()) text += part.field("text").print();
  return Value::string(std::move(text));
}

}  // namespace

std::optional<std::string> find_omission(const Chat& chat, const TryRender& render) {
  Tags tags;
  const std::optional<jinja::Rendering> whole = render(tags.add_to(chat), false);
  if (!whole) return std::nullopt;
  return tags.first_missing_from(whole->text);
}

Chat fit_content(Chat chat, const TryRender& render) {
  for (const Is kind : {Is::kUndefined, Is::kList}) {
    const auto has_it = [&](const Value& message) { return message.field("content").is(kind); };
    if (std::ranges::none_of(chat.messages, has_it)) continue;
    if (find_omission(chat, render) == "") break;
    for (Value& message : chat.messages) {
      if (has_it(message))
        message = with_field(message, "content", joined(message.field("content")));
    }
  }
  return chat;
}

}  // namespace propane::text
