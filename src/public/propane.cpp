// The functions of propane/propane.h, on the commands' own flags and functions.
#include <fmt/format.h>

#include "commands/generate.h"
#include "commands/train_options.h"
// This is last, for the sake of propane/propane.h.
#include "public/calls.h"

namespace propane {
inline namespace v1 {
namespace {

using calls::Abandoned;
using calls::Relay;

// Reads `options` as the flags that `declare` adds, and gives them to `work`.
template <class Settings, class Work>
void run_command(const char* name, void (*declare)(commands::Command&, Settings&),
                 const Options& options, const Relay& relay, const Work& work) {
  Settings settings;
  commands::Command command{.name = name};
  declare(command, settings);
  calls::run(command, options, relay, [&] { work(settings); });
}

Step step_of(const train::StepRecord& record, int64_t steps) {
  return {.step = record.step,
          .steps = steps,
          .loss = record.loss,
          .learning_rate = record.learning_rate,
          .grad_norm = record.grad_norm,
          .step_ms = record.step_ms,
          .tokens_per_s = record.tokens_per_s,
          .val_loss = record.val_loss,
          .loss_scale = record.loss_scale,
          .sample = record.sample ? std::optional(record.sample->text) : std::nullopt};
}

}  // namespace

Exception::~Exception() = default;

Option::Option(std::string key, const char* text) : name(std::move(key)) {
  if (text == nullptr) throw Exception(Exception::Kind::kInvalid, name + ": is null; give a value");
  value = text;
}

Option::Option(std::string key, const std::filesystem::path& path)
    : Option(std::move(key), path.string()) {}

Option::Option(std::string key, double number) : Option(std::move(key), fmt::to_string(number)) {}

TrainResult train(const Options& options, const TrainCallbacks& callbacks) {
  Relay relay;
  TrainResult result{.stopped = true};
  int64_t steps = 0;
  commands::TrainHooks hooks;
  hooks.notify = relay.notifier(callbacks.on_notice, callbacks.should_stop);
  hooks.should_stop = [&] { return relay.poll(callbacks.should_stop); };
  hooks.on_start = [&](const commands::TrainStart& start) {
    steps = start.steps;
    if (hooks.should_stop()) throw Abandoned{};  // "overwrite" has removed nothing yet.
    relay.end_set_up();
  };
  hooks.on_step = [&](const train::StepRecord& record) {
    relay.call(callbacks.on_step, step_of(record, steps));
  };
  run_command("train", commands::add_train_flags, options, relay, [&](const auto& settings) {
    const commands::TrainResult done = commands::train_model(settings, hooks);
    result = {done.progress.step, done.progress.loss, done.progress.val_loss,
              done.device,        done.stopped,       done.progress.initial_val_loss};
    if (const auto& best = done.progress.best) {
      result.best_step = best->step;
      result.best_val_loss = best->val_loss;
    }
  });
  return result;
}

EvaluateResult evaluate(const Options& options, const EvaluateCallbacks& callbacks) {
  Relay relay;
  EvaluateResult result;
  run_command("eval", commands::add_eval_flags, options, relay, [&](const auto& settings) {
    result = calls::result_of(commands::evaluate_model(
        settings, relay.notifier(callbacks.on_notice, {}), calls::relay_scoring(relay, callbacks)));
  });
  return result;
}

GenerateResult generate(const Options& options, const GenerateCallbacks& callbacks) {
  Relay relay;
  GenerateResult result{.finish = std::string(name_of(commands::Finish::kInterrupted))};
  run_command("generate", commands::add_generate_flags, options, relay, [&](const auto& settings) {
    result = calls::result_of(commands::generate_text(
        settings, relay.notifier(callbacks.on_notice, callbacks.should_stop),
        calls::relay_text(relay, callbacks)));
  });
  return result;
}

}  // namespace v1
}  // namespace propane
