#include "tools/serve/completion_reply.h"

#include <fmt/format.h>

#include <ctime>
#include <random>

namespace propane::tools::serve {

CompletionReply::CompletionReply(const ReplyForm& form, const std::string& model, size_t choices)
    : form_(form), choices_(choices), unfinished_(choices) {
  std::random_device entropy;
  const char* chat_object = form.streams ? "chat.completion.chunk" : "chat.completion";
  head_ = {{"id", fmt::format("{}-{:08x}{:08x}{:08x}", form.is_chat ? "chatcmpl" : "cmpl",
                              entropy(), entropy(), entropy())},
           {"object", form.is_chat ? chat_object : "text_completion"},
           {"created", std::time(nullptr)},
           {"model", model}};
}

std::vector<std::string> CompletionReply::add(Channel::Event event) {
  const bool finishes = event.result.has_value();
  if (finishes) {
    choices_[event.job].result = std::move(*event.result);
    --unfinished_;
  }
  if (!form_.streams) return {};
  std::vector chunks = {wrap(JsonValue::array({choice(event.job, event.text, finishes)}), false)};
  choices_[event.job].has_begun = true;
  if (!is_complete()) return chunks;
  if (form_.streams_usage) chunks.push_back(wrap(JsonValue::array(), true));
  chunks.emplace_back("[DONE]");
  return chunks;
}

std::string CompletionReply::whole() const {
  JsonValue choices = JsonValue::array();
  for (const Choice& each : choices_) {
    choices.push_back(choice(choices.size(), each.result.text, true));
  }
  return wrap(std::move(choices), true);
}

JsonValue CompletionReply::choice(size_t index, const std::string& text, bool is_finished) const {
  JsonValue json = {{"index", index}};
  if (form_.is_chat) {
    JsonValue& message = json[form_.streams ? "delta" : "message"];
    // Clients join the strings of a stream's deltas, so only the first may have the role.
    if (!choices_[index].has_begun) message["role"] = "assistant";
    message["content"] = text;
  } else {
    json["text"] = text;
  }
  json["logprobs"] = nullptr;
  json["finish_reason"] = nullptr;
  if (!is_finished) return json;
  const commands::GenerateResult& result = choices_[index].result;
  json["finish_reason"] = result.finish == commands::Finish::kLength ? "length" : "stop";
  if (form_.has_token_ids) json["token_ids"] = result.ids;
  return json;
}

// A prompt counts once, however many choices it has.
JsonValue CompletionReply::usage() const {
  int64_t prompt = 0, cached = 0, made = 0;
  for (size_t i = 0; i < choices_.size(); ++i) {
    const commands::GenerateResult& result = choices_[i].result;
    made += std::ssize(result.ids);
    if (i % form_.choices_per_prompt != 0) continue;
    prompt += std::ssize(result.prompt_ids);
    cached += result.reused_tokens;
  }
  return {{"prompt_tokens", prompt},
          {"completion_tokens", made},
          {"total_tokens", prompt + made},
          {"prompt_tokens_details", {{"cached_tokens", cached}}}};
}

std::string CompletionReply::wrap(JsonValue choices, bool with_usage) const {
  JsonValue json = head_;
  json["choices"] = std::move(choices);
  if (with_usage || form_.streams_usage) json["usage"] = with_usage ? usage() : JsonValue();
  return json_line(json);
}

}  // namespace propane::tools::serve
