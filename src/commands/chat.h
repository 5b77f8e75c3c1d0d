// A conversation with a model, written by its chat template.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "commands/generate.h"
#include "commands/tokenizer_source.h"
#include "text/chat_template.h"

namespace propane::commands {

inline constexpr int64_t kDefaultReplyTokens = 512;

struct ChatOptions : GenerationOptions {
  std::optional<std::string> system;
  std::string chat_template;  // A file; empty for the tokenizer's own.
};

// The conversation is as it was, and can go on.
class RefusedMessage : public Error {
 public:
  using Error::Error;
};

class Conversation {
 public:
  // Loads the model. Throws Error or DeviceError, as reply() does.
  Conversation(ChatOptions options, Notify notify);

  // Forgets the oldest turns if there is too little room for the reply.
  GenerateResult reply(const std::string& message, const GenerationHooks& hooks = {});
  [[nodiscard]] DeviceNames devices() const { return text_generator_->devices(); }
  [[nodiscard]] int64_t context() const { return context_; }

 private:
  [[nodiscard]] text::Chat chat_from(size_t first_turn, const std::string& message) const;
  std::vector<int32_t> encode(const text::Chat& chat);
  void load(int64_t capacity);

  struct Turn {
    std::string message, reply;
  };

  ChatOptions options_;
  Notify notify_;
  ModelSource source_;
  TokenizerSource tokenizer_;
  text::ChatTemplate template_;
  generate::Decoding decoding_;
  int64_t context_;
  std::optional<TextGenerator> text_generator_;
  std::vector<Turn> turns_;
};

}  // namespace propane::commands
