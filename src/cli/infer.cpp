// `propane eval`
#include <fmt/format.h>

#include <cmath>
#include <memory>

#include "base/json_writer.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/signals.h"
#include "commands/api.h"
#include "commands/shared_flags.h"
#include "commands/training_flags.h"

namespace propane::cli {
namespace {

struct EvalOptions : commands::EvalOptions {
  bool json = false;
};

ExitStatus run(const EvalOptions& options) {
  exit_on_signal();
  Console console;
  const commands::EvalResult result = commands::evaluate_model(
      options, console.notifier(),
      [&](int64_t done, int64_t total) { console.progress("window", done, total, ""); });
  console.clear();
  const double perplexity = std::exp(result.loss);
  if (options.json) {
    JsonValue json = {{"loss", result.loss},
                      {"perplexity", perplexity},
                      {"tokens", result.tokens},
                      {"device", result.device}};
    if (result.int8) {
      json["int8_weight_share"] = result.int8->weights;
      json["int8_activation_share"] = result.int8->activations;
    }
    print_result(json_line(json) + "\n");
    return kDone;
  }
  print_result(fmt::format("loss {:.4f}, perplexity {:.2f}, over {} tokens, on {}\n", result.loss,
                           perplexity, result.tokens, result.device));
  return kDone;
}

}  // namespace

Command eval_command() {
  auto options = std::make_shared<EvalOptions>();
  Command command{.name = "eval",
                  .summary = "Measure a model's mean loss on some data",
                  .example = "propane eval --model run --data held-out.txt --seq-len 256"};
  add_eval_flags(command, *options);
  add_json(command, options->json);
  command.run = [options] { return run(*options); };
  return command;
}

}  // namespace propane::cli
