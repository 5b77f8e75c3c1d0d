// `propane chat`
#include "api/chat.h"

#include <unistd.h>

#include <cstdio>
#include <memory>
#include <optional>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/signals.h"
#include "cli/writing.h"
#include "flags/shared.h"
#include "flags/writing.h"

namespace propane::cli {
namespace {

constexpr int64_t kDefaultReplyTokens = 512;
constexpr size_t kMaxMessageBytes = size_t{1} << 26;  // Far past any context.

struct ChatOptions : api::ChatOptions {
  bool json = false;
};

// Messages from standard input: a line each, or several if all but the last end in a backslash.
class Input {
 public:
  [[nodiscard]] bool is_terminal() const { return is_terminal_; }
  [[nodiscard]] int64_t line() const { return line_; }

  // Never blank. Empty at the end of the input.
  std::optional<std::string> next() {
    for (std::string message; read_line(message) || !message.empty();) {
      if (message.ends_with('\\') && std::feof(stdin) == 0) {
        message.back() = '\n';
        continue;
      }
      if (!text::jinja::strip_left(message).empty()) return message;
      message.clear();
    }
    return std::nullopt;
  }

 private:
  // Appends it without its line end. False at the end of the input.
  bool read_line(std::string& message) {
    if (std::feof(stdin) != 0) return false;
    ++line_;
    if (is_terminal_) std::fputs(message.empty() ? "> " : ". ", stderr);
    int byte = 0;
    while ((byte = std::getchar()) != EOF && byte != '\n') {
      message.push_back(static_cast<char>(byte));
      if (byte == 0 || message.size() > kMaxMessageBytes) {
        throw Error("standard input, line {}: is not a message; give lines of UTF-8 text", line_);
      }
    }
    if (std::ferror(stdin) != 0) throw Error("standard input: cannot be read; give lines of text");
    if (byte == EOF && is_terminal_) std::fputs("\n", stderr);
    if (message.ends_with('\r')) message.pop_back();
    if (line_ == 1 && message.starts_with("\xEF\xBB\xBF")) message.erase(0, 3);
    return byte != EOF;
  }

  bool is_terminal_ = isatty(STDIN_FILENO) != 0;
  int64_t line_ = 0;
};

api::GenerateResult answer(api::Conversation& conversation, const std::string& message,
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

ExitStatus run(const ChatOptions& options) {
  exit_on_signal();
  Console console;
  api::Conversation conversation(options, console.notifier());
  Input input;
  if (input.is_terminal()) console.print("Ctrl-C ends a reply, and Ctrl-D the chat.");
  std::vector<JsonObject> turns;
  while (const std::optional<std::string> message = input.next()) {
    try {
      const api::GenerateResult result =
          answer(conversation, *message, !options.json, input.is_terminal());
      if (options.json) {
        turns.push_back(
            describe(result).add("message", *message).add("reused_tokens", result.reused_tokens));
        continue;
      }
      print_result("\n\n");
      if (result.finish != api::Finish::kLength) continue;
      console.print(fmt::format(
          "note: the reply was cut short at {} tokens by {}", result.ids.size(),
          std::ssize(result.ids) == options.settings.max_tokens ? "--max-tokens" : "--context"));
    } catch (const api::RefusedMessage& error) {
      if (!input.is_terminal())
        throw Error("standard input, line {}: {}", input.line(), error.what());
      console.print(fmt::format("error: {}", error.what()));
    }
  }
  if (options.json) {
    JsonObject json;
    print_result(add_devices(json.add("turns", turns), conversation.devices()).line() + "\n");
  }
  return kDone;
}

}  // namespace

Command chat_command() {
  auto options = std::make_shared<ChatOptions>();
  options->settings.max_tokens = kDefaultReplyTokens;
  Command command{.name = "chat",
                  .summary = "Talk with a model: each line of standard input is a message",
                  .example = "propane chat --model HuggingFaceTB/SmolLM2-135M-Instruct"};
  add_model(command, options->model);
  command.custom(
      "--system", "TEXT", "The system message (default: the template's own, if any)",
      [&system = options->system](const std::string& text) { system = flags::checked_text(text); });
  command
      .text("--chat-template", options->chat_template,
            "A Jinja file (default: the tokenizer's own)")
      .value_name = "FILE";
  command
      .integer("--context", options->settings.context, {0, flags::kMaxSequence},
               "The most tokens that the model sees; past them it forgets the oldest turns")
      .default_text =
      fmt::format("{}, or the model's limit if that is lower", api::kDefaultChatContext);
  add_writing(command, *options);
  add_json(command, options->json);
  command.run = [options] { return run(*options); };
  return command;
}

}  // namespace propane::cli
