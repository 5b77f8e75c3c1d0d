// Writes what a request's jobs make as OpenAI's completion, or as its stream of chunks.
#pragma once

#include <string>
#include <vector>

#include "base/json_writer.h"
#include "tools/serve/completion_request.h"
#include "tools/serve/scheduler.h"

namespace propane::tools::serve {

class CompletionReply {
 public:
  CompletionReply(const ReplyForm& form, const std::string& model, size_t choices);

  // Returns the data of the events that a stream sends for this. Otherwise it returns none.
  std::vector<std::string> add(Channel::Event event);
  [[nodiscard]] bool is_complete() const { return unfinished_ == 0; }
  // Returns the body of a complete reply that is not streamed.
  [[nodiscard]] std::string whole() const;

 private:
  struct Choice {
    bool has_begun = false;
    commands::GenerateResult result;
  };

  [[nodiscard]] JsonValue choice(size_t index, const std::string& text, bool is_finished) const;
  [[nodiscard]] JsonValue usage() const;
  [[nodiscard]] std::string wrap(JsonValue choices, bool with_usage) const;

  ReplyForm form_;
  JsonValue head_;  // Each chunk repeats these fields.
  std::vector<Choice> choices_;
  size_t unfinished_;
};

}  // namespace propane::tools::serve
