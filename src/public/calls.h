// What the calls of propane/propane.h share: their options, callbacks, errors and results.
#pragma once

#include <exception>

#include "commands/eval.h"
// This is last: clang will not open the namespaces `train` and `generate` after the functions.
#include "propane/propane.h"

namespace propane::calls {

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
  void stop() { stopping_ = true; }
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

// Sets the flags of `command` from `options` and runs `work`. Throws Exception for its failure, or
// else what a callback threw.
void run(const commands::Command& command, const Options& options, const Relay& relay,
         const std::function<void()>& work);

// Returns a hook that throws Abandoned if the callback has thrown.
std::function<void(int64_t, int64_t)> relay_progress(
    Relay& relay, const std::function<void(int64_t, int64_t)>& on_progress);
commands::OnScoring relay_scoring(Relay& relay, const EvaluateCallbacks& callbacks);
commands::GenerationHooks relay_text(Relay& relay, GenerateCallbacks callbacks);

EvaluateResult result_of(const commands::EvalResult& done);
GenerateResult result_of(const commands::GenerateResult& done);

}  // namespace propane::calls
