// `propane chat`: a conversation with a model, written by its chat template.
#include <algorithm>
#include <mutex>

#include "commands/commands.h"
#include "commands/generate.h"
#include "commands/terminal/messages.h"
#include "text/chat.h"

namespace propane::commands {
namespace {

constexpr int64_t kDefaultReplyTokens = 512;

// A refused message leaves the conversation as it was, so the chat can go on.
class RefusedMessage : public Error {
 public:
  using Error::Error;
};

class Conversation {
 public:
  // Loads the model. Throws Error or DeviceError, as reply() does.
  Conversation(const GenerationOptions& options, Notify notify);

  // Forgets the oldest turns if there is too little room for the reply.
  GenerateResult reply(const std::string& message, const GenerationHooks& hooks = {});
  [[nodiscard]] DeviceNames devices() const { return model_.devices(); }
  [[nodiscard]] int64_t context() const { return model_.context(); }

 private:
  [[nodiscard]] Prompt encode(size_t first_turn, const std::string& message) const;

  struct Turn {
    std::string message, reply;
  };

  Notify notify_;
  TextGenerator model_;
  TextJob job_;  // Each turn's job is a copy of this.
  int64_t max_tokens_ = 0;
  std::vector<Turn> turns_;
};

Conversation::Conversation(const GenerationOptions& options, Notify notify)
    : notify_(std::move(notify)),
      model_(options, notify_),
      job_{.request = options.request, .default_max_tokens = kDefaultReplyTokens, .goes_on = true} {
  job_.prompt = encode(0, "?");
  if (const auto least = std::ssize(job_.prompt.ids); least >= context()) {
    throw Error("{}: with the template, takes {} tokens of a context of {}; raise --context{}",
                options.system ? "--system" : "the shortest message", least, context(),
                options.system ? ", or shorten it" : "");
  }
  max_tokens_ = model_.check(job_).settings.max_tokens;
  model_.load();
}

// The whole chat is written and tokenized again for each turn, since a template may rewrite earlier
// turns, and a reply's text need not give the tokens that made it.
Prompt Conversation::encode(size_t first_turn, const std::string& message) const {
  text::Chat chat;
  for (size_t i = first_turn; i < turns_.size(); ++i) {
    chat.messages.push_back(text::make_message("user", turns_[i].message));
    chat.messages.push_back(text::make_message("assistant", turns_[i].reply));
  }
  chat.messages.push_back(text::make_message("user", message));
  return model_.encode(std::move(chat));
}

GenerateResult Conversation::reply(const std::string& message, const GenerationHooks& hooks) {
  TextJob job = job_;
  job.hooks = hooks;
  job.prompt = encode(0, message);
  const auto length = [&] { return std::ssize(job.prompt.ids); };
  size_t forgotten = 0;
  // What is left must be read again, so make room for several turns at once.
  if (context() - length() < std::max<int64_t>(std::min(context() / 4, max_tokens_), 1)) {
    while (forgotten < turns_.size() && length() > context() / 2)
      job.prompt = encode(++forgotten, message);
  }
  if (length() >= context()) {
    throw RefusedMessage(
        "the message takes {} tokens with its template, and the context of {} must also hold a "
        "reply; shorten it{}",
        length(), context(),
        context() < model_.source().config.max_positions ? ", or raise --context" : "");
  }
  if (forgotten > 0) {
    notify_(
        fmt::format("the context of {} tokens is nearly full, so the model forgets the oldest {}",
                    context(), forgotten == 1 ? "turn" : fmt::format("{} turns", forgotten)));
    turns_.erase(turns_.begin(), turns_.begin() + forgotten);
  }
  GenerateResult result = std::move(model_.run({std::move(job)}).front());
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

ExitStatus run(const GenerationOptions& options, Console& console) {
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
  GenerationOptions& options = command.bind(run);
  add_model(command, options.model).required();
  add_chat_flags(command, options);
  command
      .integer("--context", options.context, {0, kMaxSequence},
               "The most tokens that the model sees; past them it forgets the oldest turns")
      .by_default("the model's limit");
  add_generation(command, options, kDefaultReplyTokens);
  return command;
}

}  // namespace propane::commands
