// A conversation with a model, written by its chat template.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "api/generate.h"
#include "api/tokenizer_source.h"
#include "base/error.h"
#include "text/chat_template.h"

namespace propane::api {

// With no settings.context, a chat sees this many tokens, or as many as the model was made for if
// that is fewer. An engine reads its whole cache for every token.
inline constexpr int64_t kDefaultChatContext = 2048;

struct ChatOptions : WritingOptions {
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
  GenerateResult reply(const std::string& message, const WritingHooks& hooks = {});
  [[nodiscard]] DeviceNames devices() const { return writer_->devices(); }

 private:
  [[nodiscard]] text::Chat chat_from(size_t first_turn, const std::string& message) const;
  std::vector<int32_t> encode(const text::Chat& chat);

  struct Turn {
    std::string message, reply;
  };

  ChatOptions options_;
  Notify notify_;
  ModelSource source_;
  TokenizerSource tokenizer_;
  text::ChatTemplate template_;
  int64_t context_;
  std::optional<Writer> writer_;
  std::vector<Turn> turns_;
};

}  // namespace propane::api
