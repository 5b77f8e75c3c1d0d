// Reads a request for a chat or text completion, in OpenAI's form, into jobs for the model.
#pragma once

#include <string_view>
#include <vector>

#include "commands/text_generator.h"

namespace propane::tools::serve {

// This is OpenAI's default for a text completion. A chat's reply may fill the context.
inline constexpr int64_t kDefaultTextTokens = 16;

struct ReplyForm {
  bool is_chat = false;
  int64_t choices_per_prompt = 1;
  bool streams = false;
  bool streams_usage = false;
  bool has_token_ids = false;
};

struct CompletionRequest {
  ReplyForm form;
  std::vector<commands::TextJob> jobs;  // There is one for each choice, prompt by prompt.
};

// `defaults` holds where the request is silent, but for its seed. Throws ApiError.
CompletionRequest read_request(std::string_view body, bool is_chat,
                               const commands::TextGenerator& generator,
                               const generate::Request& defaults, int64_t most_jobs);

}  // namespace propane::tools::serve
