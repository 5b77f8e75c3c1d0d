// `propane generate`
#include "commands/generate.h"

#include <memory>
#include <utility>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/generation.h"
#include "cli/signals.h"
#include "commands/generation_flags.h"
#include "commands/shared_flags.h"

namespace propane::cli {
namespace {

struct GenerateOptions : commands::GenerateOptions {
  bool json = false;
};

ExitStatus run(const GenerateOptions& options) {
  exit_on_signal();
  Console console;
  // Held back until the first token, so that an error leaves standard output empty.
  std::string prompt = options.prompt;
  const commands::GenerateResult result = commands::generate_text(
      options, console.notifier(), {.on_text = [&](const std::string& piece) {
        if (!options.json) print_text(std::exchange(prompt, "") + piece);
      }});
  if (options.json) {
    print_json(describe(result), result.devices);
    return kDone;
  }
  print_result("\n");
  console.print(summarize(result));
  return kDone;
}

}  // namespace

Command generate_command() {
  auto options = std::make_shared<GenerateOptions>();
  Command command{.name = "generate",
                  .summary = "Continue a text",
                  .example = "propane generate --model run --prompt 'Once upon a time'"};
  add_generate_flags(command, *options);
  add_json(command, options->json);
  command.run = [options] { return run(*options); };
  return command;
}

}  // namespace propane::cli
