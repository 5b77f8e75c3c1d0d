// Scores a model, for `propane eval` and the library alike.
#pragma once

#include "commands/found_model.h"
#include "commands/text_generator.h"

namespace propane::commands {

struct EvalOptions : ModelOptions {
  std::filesystem::path data;
  std::string split;
  DataOptions reading;
  DeviceOptions device;
  std::optional<int64_t> seq_len;
  std::optional<int64_t> batch_size;

  bool generate = false;
  std::optional<int64_t> max_tokens;
  bool generation_config = true;
  std::filesystem::path replies;
  bool overwrite = false;
};

struct EvalResult {
  double loss = 0;
  double accuracy = 0;  // This share of the targets were the likeliest token.
  int64_t tokens = 0;
  std::string device;
  std::optional<quant::Share> int8;  // It is set only on an engine.
  std::optional<double> exact_match;
  int64_t replies = 0;
};

// It gets "window" or "reply", the number of those that are done, and their total.
using OnScoring = std::function<void(std::string_view, int64_t, int64_t)>;

void add_eval_flags(Command& command, EvalOptions& options);

// Both throw Error or DeviceError.
EvalResult evaluate_model(const EvalOptions& options, const Notify& notify,
                          const OnScoring& on_progress);
// Scores a model that is loaded, whose options replace those for the model and its device.
EvalResult evaluate_model(TextGenerator& model, EvalOptions options, const Notify& notify,
                          const OnScoring& on_progress);

}  // namespace propane::commands
