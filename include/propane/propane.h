// Training, evaluation, generation and export, for C++20. engine.h has the C interface to MIL
// programs.
//
// Nothing here prints or touches signals. Callbacks run on the caller's thread, and any may be
// empty. What one throws comes out of the call unchanged. Later versions add members only at the
// end of a struct.
#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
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
    kInvalid,  // An option or a file is wrong. The message gives the cause and the remedy.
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

// If two options have one name, the later holds, except that "stop" repeats.
using Options = std::vector<Option>;

// Gets one sentence about something that is not a failure, such as a fall-back to the CPU.
using OnNotice = std::function<void(const std::string&)>;
using ShouldStop = std::function<bool()>;

struct Step {
  int64_t step = 0;   // The first step is 1.
  int64_t steps = 0;  // The whole run has this many.
  double loss = 0;
  double learning_rate = 0;
  double grad_norm = 0;  // The norm is taken before clipping.
  double step_ms = 0;
  double tokens_per_s = 0;            // On "emu", this is the emulator's speed.
  std::optional<double> val_loss;     // It is set if this step was validated.
  std::optional<double> loss_scale;   // It is set only on an engine.
  std::optional<std::string> sample;  // "sample-every" sets it. It leaves out the prompt.
};

// To stop, by either means or by throwing from on_step, saves a checkpoint that "resume" continues.
// A stop during set-up leaves the folder as it was, and the result empty but for `stopped`.
struct TrainCallbacks {
  std::function<bool(const Step&)> on_step = {};  // Returns whether to go on.
  OnNotice on_notice = {};
  ShouldStop should_stop = {};  // It is polled between batches, and with each notice of set-up.
};

struct TrainResult {
  int64_t steps = 0;  // This counts the steps done, including those before resuming.
  std::optional<double> loss;
  std::optional<double> val_loss;
  std::string device;  // "cpu", "emu" or "ane"; in propane's own tests, also "stand-in".
  bool stopped = false;
  std::optional<double> initial_val_loss = {};  // It is from before step 1.
  // These two describe the model or adapter in the run's best/.
  std::optional<int64_t> best_step = {};
  std::optional<double> best_val_loss = {};
};

// Runs `propane train`. It needs "model", "data" and "out".
PROPANE_EXPORT TrainResult train(const Options& options, const TrainCallbacks& callbacks = {});

struct EvaluateCallbacks {
  // Gets the windows done and their total, and then with "generate" the replies. Throw from it to
  // give up.
  std::function<void(int64_t, int64_t)> on_progress = {};
  OnNotice on_notice = {};
};

struct EvaluateResult {
  double loss = 0;  // This is the mean over the tokens, in nats.
  int64_t tokens = 0;
  std::string device;
  double token_accuracy = 0;
  std::optional<double> exact_match = {};  // "generate" sets it.
};

// Runs `propane eval`. It needs "model" and "data".
PROPANE_EXPORT EvaluateResult evaluate(const Options& options,
                                       const EvaluateCallbacks& callbacks = {});

struct GenerateCallbacks {
  // Gets the new text as it is made, in whole characters. Returns whether to go on.
  std::function<bool(const std::string&)> on_text = {};
  OnNotice on_notice = {};
  ShouldStop should_stop = {};  // It is polled after each token, and with each notice of set-up.
};

struct GenerateResult {
  std::string text;  // It includes neither the prompt nor what ended the text.
  std::vector<int32_t> ids;
  std::vector<int32_t> prompt_ids;
  std::string finish;  // "length", "end" (the model's), "stop" (the option) or "interrupted".
  std::string device;
};

// Runs `propane generate`. It needs "model".
PROPANE_EXPORT GenerateResult generate(const Options& options,
                                       const GenerateCallbacks& callbacks = {});

struct Message {
  std::string role;  // "system", "user" or "assistant".
  std::string content;
};

// These are GenerateCallbacks for many prompts. A stop ends all of their texts.
struct BatchCallbacks {
  std::function<bool(size_t index, const std::string&)> on_text = {};
  OnNotice on_notice = {};
  ShouldStop should_stop = {};
};

struct ExportCallbacks {
  // Gets the weights done and their total. Throw from it to give up, which leaves no file.
  std::function<void(int64_t, int64_t)> on_progress = {};
  OnNotice on_notice = {};
};

// A model that is loaded once. Threads may share one, and their calls take turns. A callback may
// not call the model that it came from.
class PROPANE_EXPORT Model {
 public:
  // Takes the flags of `propane generate`, but for its prompts, and needs "model". Those for
  // sampling become the defaults of the calls. Throw from `on_notice` to give up.
  explicit Model(const Options& options, const OnNotice& on_notice = {});
  Model(Model&& other) noexcept;
  Model& operator=(Model&& other) noexcept;
  ~Model();

  // These take "max-tokens", "temperature", "top-k", "top-p", "min-p", "repetition-penalty", "stop"
  // and "seed". With "chat", each prompt is a user's message.
  GenerateResult generate(const std::string& prompt, const Options& options = {},
                          const GenerateCallbacks& callbacks = {});
  // Writes "batch-size" texts at a time. The results are in the order of the prompts.
  std::vector<GenerateResult> generate_batch(const std::vector<std::string>& prompts,
                                             const Options& options = {},
                                             const BatchCallbacks& callbacks = {});
  // Replies to the last message. The model keeps no history, but does not read again what it has in
  // its cache.
  GenerateResult chat(const std::vector<Message>& messages, const Options& options = {},
                      const GenerateCallbacks& callbacks = {});

  // These take the flags of `propane eval` and `export`, but for those of the model and its device.
  EvaluateResult evaluate(const Options& options, const EvaluateCallbacks& callbacks = {});
  // Returns the files that it wrote.
  std::vector<std::filesystem::path> export_to(const Options& options,
                                               const ExportCallbacks& callbacks = {});

 private:
  class Loaded;
  [[nodiscard]] Loaded& loaded() const;

  std::unique_ptr<Loaded> loaded_;
};

}  // namespace v1
}  // namespace propane
