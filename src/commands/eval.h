// Measures a model's loss, for `propane eval` and the library alike.
#pragma once

#include "commands/shared_flags.h"

namespace propane::commands {

struct EvalOptions {
  std::string model;
  std::string tokenizer;
  std::filesystem::path data;
  DataOptions reading;
  DeviceOptions device;
  std::optional<int64_t> seq_len;
  std::optional<int64_t> batch_size;
  int64_t seed = 0;
};

struct EvalResult {
  double loss = 0;
  int64_t tokens = 0;
  std::string device;
  std::optional<quant::Share> int8;  // It is set only on an engine.
};

void add_eval_flags(Command& command, EvalOptions& options);

// `on_progress` gets the windows done and their total. Throws Error or DeviceError.
EvalResult evaluate_model(const EvalOptions& options, const Notify& notify = ignore_notice,
                          const std::function<void(int64_t, int64_t)>& on_progress = {});

}  // namespace propane::commands
