// Measures a model's loss, for `propane eval` and the library alike.
#pragma once

#include "commands/found_model.h"

namespace propane::commands {

struct EvalOptions : ModelOptions {
  std::filesystem::path data;
  std::string split;
  DataOptions reading;
  DeviceOptions device;
  std::optional<int64_t> seq_len;
  std::optional<int64_t> batch_size;
};

struct EvalResult {
  double loss = 0;
  double accuracy = 0;  // This share of the targets were the likeliest token.
  int64_t tokens = 0;
  std::string device;
  std::optional<quant::Share> int8;  // It is set only on an engine.
};

void add_eval_flags(Command& command, EvalOptions& options);

// `on_progress` gets the windows done and their total. Throws Error or DeviceError.
EvalResult evaluate_model(const EvalOptions& options, const Notify& notify = ignore_notice,
                          const std::function<void(int64_t, int64_t)>& on_progress = {});

}  // namespace propane::commands
