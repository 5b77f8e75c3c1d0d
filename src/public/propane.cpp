// propane/propane.h, on the commands' own flags and functions.
#include <fmt/format.h>

#include <exception>

#include "base/error.h"
#include "commands/eval.h"
#include "commands/generate.h"
#include "commands/train.h"
#include "public/entry.h"
// This is last: clang will not open the namespaces `train` and `generate` after the functions.
#include "propane/propane.h"

namespace propane {
inline namespace v1 {
namespace {

// This is thrown through work that has nothing to save.
struct Abandoned {};

// Holds what a callback throws until the work has come to an orderly stop.
class Relay {
 public:
  // No callback is called once there is an exception. One that returns false asks for a stop.
  template <class Result, class... Parameters, class... Arguments>
  void call(const std::function<Result(Parameters...)>& callback, const Arguments&... arguments) {
    if (!callback || thrown_) return;
    try {
      if constexpr (std::same_as<Result, bool>) {
        if (!callback(arguments...)) stopping_ = true;
      } else {
        callback(arguments...);
      }
    } catch (...) {
      thrown_ = std::current_exception();
      stopping_ = true;
    }
  }

  bool poll(const ShouldStop& should_stop) {
    if (should_stop && !stopping_) call(ShouldStop([&] { return !should_stop(); }));
    return stopping_;
  }

  // Set-up has nothing to lose, and a download in it may be long: there, any notice can end it.
  Notify notifier(const OnNotice& on_notice, const ShouldStop& should_stop) {
    return [this, &on_notice, should_stop](const std::string& notice) {
      call(on_notice, notice);
      if (setting_up_ && poll(should_stop)) throw Abandoned{};
    };
  }
  void end_set_up() { setting_up_ = false; }

  [[nodiscard]] bool stopping() const { return stopping_; }
  void rethrow() const {
    if (thrown_) std::rethrow_exception(thrown_);
  }

 private:
  bool setting_up_ = true;
  bool stopping_ = false;
  std::exception_ptr thrown_;
};

// Reads `options` as the flags that `declare` adds, and gives them to `work`.
template <class Settings, class Work>
void run_command(const char* name, void (*declare)(commands::Command&, Settings&),
                 const Options& options, const Relay& relay, const Work& work) {
  try {
    entry::prepare_process();
    Settings settings;
    commands::Command command{.name = name};
    declare(command, settings);
    std::vector<std::pair<std::string, std::string>> values;
    values.reserve(options.size());
    for (const Option& option : options) values.emplace_back(option.name, option.value);
    command.set_by_name(values);
    command.execute([&] { work(settings); });
  } catch (const Abandoned&) {
    relay.rethrow();
  } catch (const Error& error) {
    throw Exception(Exception::Kind::kInvalid, error.what());
  } catch (const DeviceError& error) {
    throw Exception(Exception::Kind::kDevice, error.what());
  }
  relay.rethrow();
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
    result = {done.progress.step, done.progress.loss, done.progress.val_loss, done.device,
              done.stopped};
  });
  return result;
}

EvaluateResult evaluate(const Options& options, const EvaluateCallbacks& callbacks) {
  Relay relay;
  EvaluateResult result;
  const auto on_progress = [&](int64_t done, int64_t total) {
    relay.call(callbacks.on_progress, done, total);
    if (relay.stopping()) throw Abandoned{};
  };
  run_command("eval", commands::add_eval_flags, options, relay, [&](const auto& settings) {
    const commands::EvalResult done =
        commands::evaluate_model(settings, relay.notifier(callbacks.on_notice, {}), on_progress);
    result = {done.loss, done.tokens, done.device};
  });
  return result;
}

GenerateResult generate(const Options& options, const GenerateCallbacks& callbacks) {
  Relay relay;
  GenerateResult result{.finish = std::string(name_of(commands::Finish::kInterrupted))};
  commands::GenerationHooks hooks;
  hooks.on_text = [&](const std::string& piece) {
    relay.end_set_up();
    if (!piece.empty() && !relay.stopping()) relay.call(callbacks.on_text, piece);
  };
  hooks.should_stop = [&] { return relay.poll(callbacks.should_stop); };
  run_command("generate", commands::add_generate_flags, options, relay, [&](const auto& settings) {
    const commands::GenerateResult done = commands::generate_text(
        settings, relay.notifier(callbacks.on_notice, callbacks.should_stop), hooks);
    result = {done.text, done.ids, done.prompt_ids, std::string(name_of(done.finish)),
              done.devices.decode};
  });
  return result;
}

}  // namespace v1
}  // namespace propane
