// A model's chat template, which writes a conversation as text.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/refusal.h"
#include "text/chat.h"
#include "text/chat_replies.h"
#include "text/chat_settings.h"

namespace propane::text {

class ChatTemplate {
 public:
  // Throws Refusal, as the other members do, with the template's line and `remedies`. The default
  // remedies are for training data.
  explicit ChatTemplate(ChatSettings settings, std::vector<Remedy> remedies = {});

  [[nodiscard]] bool knows_role(const std::string& role) const;
  // Acts as transformers' apply_chat_template. Content that is a list of text parts, or is absent,
  // becomes a string if the template cannot take it as it is.
  [[nodiscard]] jinja::Rendering render(const Chat& chat) const;
  // Renders the chat with add_generation_prompt.
  [[nodiscard]] std::string prompt(const Chat& chat) const;
  // Finds the assistant's replies in `whole`, the chat's rendering. A reply starts after the
  // template's generation prompt and takes in the mark that ends its turn.
  [[nodiscard]] std::vector<Reply> find_replies(const Chat& chat,
                                                const jinja::Rendering& whole) const;
  // Throws Error if the template drops the tools, a tool call, or the content of a message.
  void check_nothing_dropped(const Chat& chat) const;
  // Returns the first mark that the template writes after a reply, such as "<|im_end|>". If it
  // closes no reply, that is the mark which opens the next turn. It is empty if there is neither.
  [[nodiscard]] std::string closing_mark() const;

 private:
  [[nodiscard]] jinja::Node parse(const std::string& source, const std::string& origin) const;
  [[nodiscard]] bool uses_tool_template(const Chat& chat) const;
  [[nodiscard]] const std::string& origin_for(const Chat& chat) const;
  [[nodiscard]] jinja::Rendering run(const Chat& chat, bool prompt) const;
  [[nodiscard]] TryRender attempt() const;
  [[noreturn]] void refuse(const Chat& chat, std::string_view cause) const;

  ChatSettings settings_;
  std::vector<Remedy> remedies_;
  jinja::Node root_;
  std::optional<jinja::Node> tool_root_;
};

}  // namespace propane::text
