// `propane chat`: a conversation with a model, written by its chat template.
#include <algorithm>
#include <mutex>

#include "commands/commands.h"
#include "commands/endings.h"
#include "commands/generate.h"
#include "commands/terminal/messages.h"
#include "text/chat_template.h"

namespace propane::commands {
namespace {

constexpr int64_t kDefaultReplyTokens = 512;

struct ChatOptions : GenerationOptions {
  std::optional<std::string> system;
  std::string chat_template;  // An empty path selects the tokenizer's own template.
};

// A refused message leaves the conversation as it was, so the chat can go on.
class RefusedMessage : public Error {
 public:
  using Error::Error;
};

using text::jinja::Value;

// An engine reads its whole cache for every token, so the cache starts small and grows with the
// chat.
constexpr int64_t kFirstCapacity = 2048;

Value message_of(const char* role, const std::string& content) {
  return Value::dict({{"role", Value::string(role)}, {"content", Value::string(content)}});
}

text::ChatTemplate find_template(const ChatOptions& options, TokenizerSource& tokenizer) {
  std::ignore = tokenizer.get();  // The lack of a tokenizer is the first thing to report.
  text::ChatSettings settings = tokenizer.chat_settings();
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
  std::vector remedies = {advise("give another template with --chat-template FILE")};
  if (options.system) remedies.insert(remedies.begin(), advise("leave --system out"));
  return text::ChatTemplate(std::move(settings), remedies);
}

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

// Collects the finished turns for --json. They are printed once, however the chat ends.
class Transcript {
 public:
  explicit Transcript(DeviceNames devices) : devices_(std::move(devices)) {}

  void add(const std::string& message, const GenerateResult& result) {
    const std::lock_guard lock(mutex_);
    JsonValue& turn = turns_.emplace_back(json_of(result));
    turn["message"] = message;
    turn["reused_tokens"] = result.reused_tokens;
    devices_ = result.devices;
  }

  void print() {
    const std::lock_guard lock(mutex_);
    if (!std::exchange(printed_, true)) print_json({{"turns", std::move(turns_)}}, devices_);
  }

 private:
  std::mutex mutex_;
  JsonValue turns_ = JsonValue::array();
  DeviceNames devices_;
  bool printed_ = false;
};

GenerateResult answer(Conversation& conversation, const std::string& message, bool streams,
                      bool interruptible) {
  std::optional<CatchInterrupt> catching;
  if (interruptible) catching.emplace();
  const auto on_text = [&](const std::string& piece) {
    if (streams) print_result(piece);
  };
  return conversation.reply(message, {on_text, [&] { return catching && catching->caught(); }});
}

// `transcript` takes the replies if there is one, and standard output if not.
void converse(Conversation& conversation, Messages& messages, Transcript* transcript,
              Console& console) {
  if (messages.is_terminal()) console.print("Ctrl-C ends a reply, and Ctrl-D the chat.");
  while (const std::optional<std::string> message = messages.next()) {
    try {
      const GenerateResult result =
          answer(conversation, *message, transcript == nullptr, messages.is_terminal());
      if (transcript != nullptr) {
        transcript->add(*message, result);
        continue;
      }
      print_result("\n\n");
      if (result.finish != Finish::kLength) continue;
      const bool is_full =
          std::ssize(result.prompt_ids) + std::ssize(result.ids) == conversation.context();
      console.print(fmt::format("note: the reply was cut short at {} tokens by {}",
                                result.ids.size(), is_full ? "--context" : "--max-tokens"));
    } catch (const RefusedMessage& error) {
      if (!messages.is_terminal()) throw Error("{}: {}", messages.place(), error.what());
      console.print(fmt::format("error: {}", error.what()));
    }
  }
}

ExitStatus run(const ChatOptions& options, Console& console) {
  exit_on_signal();
  Conversation conversation(options, console.notifier());
  Messages messages;
  Transcript transcript(conversation.devices());
  const auto finish = [&] {
    messages.restore_terminal();
    if (console.wants_json) transcript.print();
  };
  const BeforeSignalExit before_exit(finish);
  try {
    converse(conversation, messages, console.wants_json ? &transcript : nullptr, console);
  } catch (...) {
    finish();
    throw;
  }
  finish();
  return kDone;
}

}  // namespace

Command chat_command() {
  Command command{.name = "chat",
                  .summary = "Talk with a model: each line of standard input is a message",
                  .example = "propane chat --model HuggingFaceTB/SmolLM2-135M-Instruct"};
  ChatOptions& options = command.bind(run);
  add_model(command, options.model).required();
  command.custom("--system", "TEXT", "The system message (default: the template's own, if any)",
                 [&options](const std::string& text) { options.system = checked_text(text); });
  command
      .text("--chat-template", options.chat_template, "A Jinja file (default: the tokenizer's own)")
      .shown_as("FILE");
  command
      .integer("--context", options.context, {0, kMaxSequence},
               "The most tokens that the model sees; past them it forgets the oldest turns")
      .by_default("the model's limit");
  add_generation(command, options, kDefaultReplyTokens);
  return command;
}

}  // namespace propane::commands
