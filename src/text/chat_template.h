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
