// One record of a JSONL file as tokens, with those marked that the loss counts.
#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace propane::text {

struct Example {
  std::string text;  // As it was tokenized: without a BOS or EOS that was added as an id.
  std::vector<int32_t> ids;
  std::vector<bool> is_target;  // Never the first, which nothing predicts.
  bool has_prompt = false;
};

// Any number of threads may share one.
class ExampleMaker {
 public:
  ExampleMaker(const Tokenizer& tokenizer, ChatSettings chat, std::optional<int32_t> eos,
               bool mask_prompt)
      : tokenizer_(tokenizer), chat_(std::move(chat)), eos_(eos), mask_prompt_(mask_prompt) {}

  // Throws Error, with no file or line.
  [[nodiscard]] Example make(const jinja::Value& record) const;

 private:
  [[nodiscard]] Example from_text(const std::string& prompt, const std::string& completion) const;
  [[nodiscard]] Example from_chat(const jinja::Value& record, const jinja::Value::Items& messages,
                                  size_t first_reply) const;
  [[nodiscard]] Example encode(std::string text, const std::vector<jinja::Span>& targets) const;
  [[nodiscard]] const ChatTemplate& chat_template() const;

  const Tokenizer& tokenizer_;
  ChatSettings chat_;
  std::optional<int32_t> eos_;
  bool mask_prompt_;
  // Parsed on first use: rows of plain text must not depend on a template that is refused.
  mutable std::mutex mutex_;
  mutable std::optional<ChatTemplate> template_;
};

}  // namespace propane::text
