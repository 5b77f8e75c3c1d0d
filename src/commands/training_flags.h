// The flags of `train` and `eval`, but for those that only choose what is printed.
#pragma once

#include "commands/api.h"
#include "commands/command.h"

namespace propane::commands {

void add_train_flags(Command& command, TrainOptions& options);
void add_eval_flags(Command& command, EvalOptions& options);

}  // namespace propane::commands
