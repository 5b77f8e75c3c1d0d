// `propane chat`
#include "commands/chat.h"

#include <memory>
#include <mutex>
#include <optional>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/generation.h"
#include "cli/messages.h"
#include "cli/signals.h"
#include "commands/generation_flags.h"
#include "commands/shared_flags.h"

namespace propane::cli {
namespace {

struct ChatOptions : commands::ChatOptions {
  bool json = false;
};

// The finished turns, for --json. They are printed once, however the chat ends.
class Transcript {
 public:
  explicit Transcript(commands::DeviceNames devices) : devices_(std::move(devices)) {}

  void add(const std::string& message, const commands::GenerateResult& result) {
    const std::lock_guard lock(mutex_);
    JsonValue& turn = turns_.emplace_back(describe(result));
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
  commands::DeviceNames devices_;
  bool printed_ = false;
};

commands::GenerateResult answer(commands::Conversation& conversation, const std::string& message,
                                bool streams, bool interruptible) {
  std::optional<CatchInterrupt> catching;
  if (interruptible) catching.emplace();
  return conversation.reply(message,
                            {.on_text =
                                 [&](const std::string& piece) {
                                   if (streams) print_text(piece);
                                 },
                             .should_stop = [&] { return catching && catching->caught(); }});
}

// `transcript` takes the replies if there is one, and standard output if not.
void converse(commands::Conversation& conversation, Messages& messages, Transcript* transcript,
              Console& console) {
  if (messages.is_terminal()) console.print("Ctrl-C ends a reply, and Ctrl-D the chat.");
  while (const std::optional<std::string> message = messages.next()) {
    try {
      const commands::GenerateResult result =
          answer(conversation, *message, transcript == nullptr, messages.is_terminal());
      if (transcript != nullptr) {
        transcript->add(*message, result);
        continue;
      }
      print_result("\n\n");
      if (result.finish != commands::Finish::kLength) continue;
      const bool is_full =
          std::ssize(result.prompt_ids) + std::ssize(result.ids) == conversation.context();
      console.print(fmt::format("note: the reply was cut short at {} tokens by {}",
                                result.ids.size(), is_full ? "--context" : "--max-tokens"));
    } catch (const commands::RefusedMessage& error) {
      if (!messages.is_terminal()) throw Error("{}: {}", messages.place(), error.what());
      console.print(fmt::format("error: {}", error.what()));
    }
  }
}

ExitStatus run(const ChatOptions& options) {
  exit_on_signal();
  Console console;
  commands::Conversation conversation(options, console.notifier());
  Messages messages;
  Transcript transcript(conversation.devices());
  const auto finish = [&] {
    messages.restore_terminal();
    if (options.json) transcript.print();
  };
  const BeforeSignalExit before_exit(finish);
  try {
    converse(conversation, messages, options.json ? &transcript : nullptr, console);
  } catch (...) {
    finish();
    throw;
  }
  finish();
  return kDone;
}

}  // namespace

Command chat_command() {
  auto options = std::make_shared<ChatOptions>();
  Command command{.name = "chat",
                  .summary = "Talk with a model: each line of standard input is a message",
                  .example = "propane chat --model HuggingFaceTB/SmolLM2-135M-Instruct"};
  add_model(command, options->model);
  command.custom("--system", "TEXT", "The system message (default: the template's own, if any)",
                 [&system = options->system](const std::string& text) {
                   system = commands::checked_text(text);
                 });
  command
      .text("--chat-template", options->chat_template,
            "A Jinja file (default: the tokenizer's own)")
      .value_name = "FILE";
  command
      .integer("--context", options->context, {0, commands::kMaxSequence},
               "The most tokens that the model sees; past them it forgets the oldest turns")
      .default_text = "the model's limit";
  add_generation(command, *options, commands::kDefaultReplyTokens);
  add_json(command, options->json);
  command.run = [options] { return run(*options); };
  return command;
}

}  // namespace propane::cli
