// A model's chat template, which writes a conversation as text.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "text/jinja/render.h"

namespace propane::text {

inline constexpr const char* kChatTemplateFile = "chat_template.jinja";

// What a tokenizer's files say besides its vocabulary.
struct ChatSettings {
  std::string source;       // The template, or empty.
  std::string tool_source;  // The one for chats with tools, where that is another.
  std::string origin;       // For messages.
  // Such as bos_token. Empty where the files say that there is none.
  std::map<std::string, std::string> special_tokens;

  // `files` are contents by name, from `folder`. Throws Error.
  static ChatSettings read(const std::map<std::string, std::string>& files,
                           const std::string& folder);
};

// What `--chat-template` names. Throws Error.
std::string read_template_file(const std::string& path);

struct Chat {
  jinja::Value::Items messages;
  jinja::Value::Fields variables;  // Such as tools.
};

// Where an assistant's message lies in the text of its chat.
struct Reply {
  size_t message;
  jinja::Span span;
};

class ChatTemplate {
 public:
  // Throws Error, as the other members do, with the template's line and the way round, which is
  // by default one for training data.
  explicit ChatTemplate(ChatSettings settings, std::string way_round = "");

  [[nodiscard]] bool knows_role(const std::string& role) const;
  // As transformers' apply_chat_template.
  [[nodiscard]] jinja::Rendering render(const Chat& chat) const;
  // The same with add_generation_prompt.
  [[nodiscard]] std::string prompt(const Chat& chat) const;
  // Where in `whole`, the chat's rendering, the assistant speaks, from message `first` on. A reply
  // starts after the template's generation prompt and takes in the mark that ends its turn.
  [[nodiscard]] std::vector<jinja::Span> find_replies(const Chat& chat,
                                                      const jinja::Rendering& whole,
                                                      size_t first) const;
  [[nodiscard]] std::vector<Reply> find_replies(const Chat& chat,
                                                const jinja::Rendering& whole) const;
  // Throws Error if `whole` lacks the tools, a tool call, or the content of a message.
  void check_nothing_dropped(const Chat& chat, const jinja::Rendering& whole) const;
  // What the template writes directly after a reply to end it, such as "<|im_end|>". It is empty
  // if the template writes only white space there.
  [[nodiscard]] std::string closing_mark() const;

 private:
  [[nodiscard]] jinja::Rendering run(const Chat& chat, size_t messages, bool prompt) const;
  [[nodiscard]] std::optional<size_t> shared_length(const Chat& chat, size_t messages, bool prompt,
                                                    const std::string& whole) const;
  [[nodiscard]] std::optional<std::string> generation_prompt(const Chat& chat) const;
  [[nodiscard]] jinja::Span find_reply(const Chat& chat, const jinja::Rendering& whole,
                                       size_t index) const;
  [[noreturn]] void refuse(const std::string& cause) const;

  ChatSettings settings_;
  std::string way_round_;
  jinja::Node root_;
  std::optional<jinja::Node> tool_root_;
};

}  // namespace propane::text
