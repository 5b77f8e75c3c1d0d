// One row of data as tokens, with those marked that the loss counts.
#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "data/row.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace propane::data {

struct Example {
  Row::Kind kind = Row::Kind::kDocument;  // A pair has become a chat or a text.
  std::string text;  // This is the tokenized text, without a BOS or EOS that was added as an id.
  std::vector<int32_t> ids;
  std::vector<bool> is_target;  // The first token is never a target, as nothing predicts it.
  bool goes_on = false;         // It has no prompt, so it may be spread over several windows.
  text::Chat request;           // It has a chat's messages before the first reply.
};

// Returns what the template writes after a chat's last reply, trimmed of white space, or nothing if
// the template takes no chat of one request and one reply.
std::optional<std::string> text_after_reply(const text::ChatTemplate& chat_template);

struct ExampleOptions {
  text::ChatSettings chat;
  std::optional<int32_t> eos;
  bool mask_prompt = false;
  bool as_version1 = false;  // See version1.h.
};

// Any number of threads may share one.
class ExampleMaker {
 public:
  // Tokenized rows need no tokenizer, so it is asked for only by the others. That may throw Error.
  using GetTokenizer = std::function<const text::Tokenizer&()>;

  ExampleMaker(GetTokenizer tokenizer, ExampleOptions options)
      : tokenizer_(std::move(tokenizer)), options_(std::move(options)) {}

  // Throws Error, with no file or line.
  [[nodiscard]] Example make(const jinja::Value& record) const;
  // Gives what training writes before the row's last reply, or all of a row that has none: a chat
  // for the template, a text in `prompt`, or ids. Throws Error, with no file or line.
  [[nodiscard]] Row before_reply(Row row) const;
  [[nodiscard]] const ExampleOptions& options() const { return options_; }

 private:
  struct ReplyFormat {
    text::ChatTemplate chat_template;
    std::string before_reply;
    std::string after_reply;
  };

  [[nodiscard]] Example from_tokens(Row row) const;
  [[nodiscard]] Example from_text(Row::Kind kind, const std::string& prompt,
                                  const std::string& completion) const;
  [[nodiscard]] bool has_template_in(const std::string& prompt) const;
  [[nodiscard]] Example from_pair(Row row) const;
  [[nodiscard]] Example from_chat(Row row) const;
  [[nodiscard]] Example encode(Row::Kind kind, std::string text,
                               const std::vector<jinja::Span>& targets) const;
  [[nodiscard]] const ReplyFormat& reply_format() const;

  GetTokenizer tokenizer_;
  ExampleOptions options_;
  // The format is made on first use, so that plain text does not depend on a refused template.
  mutable std::mutex mutex_;
  mutable std::optional<ReplyFormat> reply_format_;
};

}  // namespace propane::data
