#include "commands/chat.h"

#include <algorithm>

#include "commands/endings.h"

namespace propane::commands {
namespace {

using text::jinja::Value;

// An engine reads its whole cache for every token, so the cache starts small and grows with the
// chat.
constexpr int64_t kFirstCapacity = 2048;

Value message_of(const char* role, const std::string& content) {
  return Value::dict({{"role", Value::string(role)}, {"content", Value::string(content)}});
}

text::ChatTemplate find_template(const ChatOptions& options, TokenizerSource& tokenizer) {
  std::ignore = tokenizer.get();  // The lack of a tokenizer is the first thing to report.
  text::ChatSettings settings =
      text::ChatSettings::read(tokenizer.files(), tokenizer.path().parent_path().string());
  if (!options.chat_template.empty()) {
    settings = {text::read_template_file(options.chat_template), "", options.chat_template,
                settings.special_tokens};
  }
  if (settings.source.empty()) {
    throw Error(
        "{}: has no chat template; use a model that was tuned to chat, give --chat-template FILE, "
        "or use `propane generate`",
        options.tokenizer.empty() ? options.model : options.tokenizer);
  }
  return text::ChatTemplate(std::move(settings),
                            fmt::format("{}give another template with --chat-template FILE",
                                        options.system ? "leave --system out, or " : ""));
}

}  // namespace

Conversation::Conversation(ChatOptions options, Notify notify)
    : options_(std::move(options)),
      notify_(std::move(notify)),
      source_(ModelSource::find_with_adapter(options_.model, options_.adapter, notify_)),
      tokenizer_(options_.tokenizer, &source_, notify_),
      template_(find_template(options_, tokenizer_)),
      decoding_(choose_decoding(options_, source_, kDefaultReplyTokens)),
      context_(options_.context > 0
                   ? source_.sequence_length(options_.context, notify_, "--context")
                   : source_.config.max_positions) {
  tokenizer_.resize_preset(source_);
  if (const auto least = std::ssize(encode(chat_from(0, "?"))); least >= context_) {
    throw Error("{}: with the template, takes {} tokens of a context of {}; raise --context{}",
                options_.system ? "--system" : "the shortest message", least, context_,
                options_.system ? ", or shorten it" : "");
  }
  if (std::string mark = template_.closing_mark(); !mark.empty()) {
    decoding_.stops.push_back(std::move(mark));
  }
  load(options_.context > 0 ? context_ : std::min(context_, kFirstCapacity));
}

void Conversation::load(int64_t capacity) {
  const auto taught = taught_to_adapter(options_.adapter, source_, tokenizer_);
  text_generator_.emplace(source_, options_, decoding_, capacity, tokenizer_.get(),
                          special_tokens(source_, tokenizer_, taught).eos, notify_);
}

text::Chat Conversation::chat_from(size_t first_turn, const std::string& message) const {
  text::Chat chat;
  if (options_.system) chat.messages.push_back(message_of("system", *options_.system));
  for (size_t i = first_turn; i < turns_.size(); ++i) {
    chat.messages.push_back(message_of("user", turns_[i].message));
    chat.messages.push_back(message_of("assistant", turns_[i].reply));
  }
  chat.messages.push_back(message_of("user", message));
  return chat;
}

// The whole chat is written and tokenized again for each turn, since a template may rewrite earlier
// turns, and a reply's text need not give the tokens that made it.
std::vector<int32_t> Conversation::encode(const text::Chat& chat) {
  std::vector<int32_t> ids = tokenizer_.get().encode(template_.prompt(chat));
  if (ids.empty())
    throw Error("the chat template writes nothing; give another with --chat-template");
  data::check_vocabulary({"the chat", data::Tokens(ids)}, source_.config.vocab_size);
  return ids;
}

GenerateResult Conversation::reply(const std::string& message, const GenerationHooks& hooks) {
  std::vector<int32_t> prompt = encode(chat_from(0, message));
  size_t forgotten = 0;
  // What is left must be read again, so make room for several turns at once.
  if (context_ - std::ssize(prompt) <
      std::clamp<int64_t>(context_ / 4, 1, std::max<int64_t>(decoding_.settings.max_tokens, 1))) {
    while (forgotten < turns_.size() && std::ssize(prompt) > context_ / 2) {
      prompt = encode(chat_from(++forgotten, message));
    }
  }
  const int64_t room = context_ - std::ssize(prompt);
  if (room <= 0) {
    throw RefusedMessage(
        "the message takes {} tokens with its template, and the context of {} must also hold a "
        "reply; shorten it{}",
        prompt.size(), context_,
        context_ < source_.config.max_positions ? ", or raise --context" : "");
  }
  if (forgotten > 0) {
    notify_(
        fmt::format("the context of {} tokens is nearly full, so the model forgets the oldest {}",
                    context_, forgotten == 1 ? "turn" : fmt::format("{} turns", forgotten)));
    turns_.erase(turns_.begin(), turns_.begin() + forgotten);
  }
  const int64_t max_tokens = std::min(decoding_.max_tokens_after(std::ssize(prompt)), room);
  if (const int64_t needed = std::ssize(prompt) + max_tokens;
      needed > text_generator_->capacity()) {
    load(std::min(context_, std::max(needed, 2 * text_generator_->capacity())));
  }
  GenerateResult result = text_generator_->generate(std::move(prompt), max_tokens, true, hooks);
  turns_.push_back({message, result.text});
  return result;
}

}  // namespace propane::commands
