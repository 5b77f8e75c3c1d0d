// Training, evaluation and generation, for C++20. engine.h has the C interface to MIL programs.
//
// Nothing here prints or touches signals. Callbacks run on the caller's thread, and any may be
// empty. What one throws comes out of the call unchanged. Later versions add members only at the
// end of a struct.
#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "export.h"

namespace propane {
inline namespace v1 {

class PROPANE_EXPORT Exception : public std::runtime_error {
 public:
  enum class Kind {
    kInvalid,  // An option or a file. The message gives the cause and the remedy.
    kDevice,   // The engine refused a program, or failed.
  };

  Exception(Kind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ~Exception() override;

  [[nodiscard]] Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

// A flag of the command line without its dashes, and its value: {"batch-size", 8}. An underscore
// will do for a hyphen, and a switch takes true or false. Defaults and limits are the command's.
struct PROPANE_EXPORT Option {
  Option(std::string key, std::string text) : name(std::move(key)), value(std::move(text)) {}
  Option(std::string key, const char* text);
  Option(std::string key, const std::filesystem::path& path);
  Option(std::string key, double number);
  template <std::integral T>
  Option(std::string key, T number) : name(std::move(key)) {
    if constexpr (std::same_as<T, bool>) {
      value = number ? "true" : "false";
    } else {
      value = std::to_string(number);
    }
  }

  std::string name;
  std::string value;
};

// Of two with one name the later holds, except that "stop" repeats.
using Options = std::vector<Option>;

// Gets one sentence about something that is not a failure, such as a fall-back to the CPU.
using OnNotice = std::function<void(const std::string&)>;
using ShouldStop = std::function<bool()>;

struct Step {
  int64_t step = 0;   // From 1.
  int64_t steps = 0;  // Of the whole run.
  double loss = 0;
  double learning_rate = 0;
  double grad_norm = 0;  // Before clipping.
  double step_ms = 0;
  double tokens_per_s = 0;            // On "emu", the emulator's.
  std::optional<double> val_loss;     // If this step was validated.
  std::optional<double> loss_scale;   // On an engine.
  std::optional<std::string> sample;  // Under "sample-every", without the prompt.
};

// To stop, by either means or by throwing from on_step, saves a checkpoint that "resume" continues.
// A stop during set-up leaves the folder as it was, and the result empty but for `stopped`.
struct TrainCallbacks {
  std::function<bool(const Step&)> on_step = {};  // Returns whether to go on.
  OnNotice on_notice = {};
  ShouldStop should_stop = {};  // Polled between batches, and with each notice of set-up.
};

struct TrainResult {
  int64_t steps = 0;  // Done, those before resuming included.
  std::optional<double> loss;
  std::optional<double> val_loss;
  std::string device;  // "cpu", "emu" or "ane"; in propane's own tests, also "stand-in".
  bool stopped = false;
};

// `propane train`. Needs "model", "data" and "out".
PROPANE_EXPORT TrainResult train(const Options& options, const TrainCallbacks& callbacks = {});

struct EvaluateCallbacks {
  // Gets the windows done and their total. Throw from it to give up.
  std::function<void(int64_t, int64_t)> on_progress = {};
  OnNotice on_notice = {};
};

struct EvaluateResult {
  double loss = 0;  // The mean over the tokens, in nats.
  int64_t tokens = 0;
  std::string device;
};

// `propane eval`. Needs "model" and "data".
PROPANE_EXPORT EvaluateResult evaluate(const Options& options,
                                       const EvaluateCallbacks& callbacks = {});

struct GenerateCallbacks {
  // Gets the new text as it is made, in whole characters. Returns whether to go on.
  std::function<bool(const std::string&)> on_text = {};
  OnNotice on_notice = {};
  ShouldStop should_stop = {};  // Polled after each token, and with each notice of set-up.
};

struct GenerateResult {
  std::string text;  // Without the prompt, or what ended it.
  std::vector<int32_t> ids;
  std::vector<int32_t> prompt_ids;
  std::string finish;  // "length", "end" (the model's), "stop" (the option) or "interrupted".
  std::string device;
};

// `propane generate`. Needs "model".
PROPANE_EXPORT GenerateResult generate(const Options& options,
                                       const GenerateCallbacks& callbacks = {});

}  // namespace v1
}  // namespace propane
