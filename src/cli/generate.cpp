// `propane generate`
#include "api/generate.h"

#include <fmt/format.h>

#include <memory>
#include <utility>

#include "base/json.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/shared_flags.h"
#include "cli/signals.h"

namespace propane::cli {
namespace {

struct GenerateOptions : api::GenerateOptions {
  bool json = false;
};

ExitStatus run(const GenerateOptions& options) {
  exit_on_signal();
  Console console;
  // Held back until the first token, so that an error leaves standard output empty.
  std::string prompt = options.prompt;
  const api::GenerateResult result =
      api::generate_text(options, console.notifier(), [&](const std::string& piece) {
        if (!options.json) print_result(std::exchange(prompt, "") + piece);
      });
  if (options.json) {
    print_result(JsonObject()
                     .add("ids", result.ids)
                     .add("text", result.text)
                     .add("tokens_per_s", result.tokens_per_s)
                     .add("device", "cpu")
                     .line() +
                 "\n");
    return kDone;
  }
  print_result("\n");
  console.print(
      fmt::format("{} tokens, {:.1f} tokens/s on cpu", result.ids.size(), result.tokens_per_s));
  return kDone;
}

}  // namespace

Command generate_command() {
  auto options = std::make_shared<GenerateOptions>();
  generate::Settings& settings = options->settings;
  Command command{.name = "generate",
                  .summary = "Continue a text, on the CPU",
                  .example = "propane generate --model run --prompt 'Once upon a time'"};
  add_model(command, options->model);
  command.text("--prompt", options->prompt,
               "The text to continue (default: the model's BOS, or else a line end)");
  command.integer("--max-tokens", settings.max_tokens, {0, kMaxSequence}, "The most tokens to add");
  command.number("--temperature,--temp", settings.temperature, {0, 1e6}, "0 is greedy");
  command.integer("--context", settings.context, {0, kMaxSequence},
                  "The most tokens that the model sees, such as its --seq-len; 0 for all");
  add_tokenizer(command, options->tokenizer);
  add_device(command, options->device);
  add_seed(command, settings.seed);
  add_json(command, options->json);
  command.run = [options] { return run(*options); };
  return command;
}

}  // namespace propane::cli
