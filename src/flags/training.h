// The flags of `train` and `eval`, but for those that only choose what is printed.
#pragma once

#include "api/api.h"
#include "flags/command.h"

namespace propane::flags {

void add_train_flags(Command& command, api::TrainOptions& options);
void add_eval_flags(Command& command, api::EvalOptions& options);

}  // namespace propane::flags
