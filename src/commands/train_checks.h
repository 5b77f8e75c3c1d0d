// What `train` checks before it writes anything. Each function throws Error.
#pragma once

#include "commands/data_source.h"
#include "commands/train.h"

namespace propane::commands {

void check_flags(const TrainOptions& options);
// Checks that the run and its trace can be written, and would harm no input.
void check_outputs(const TrainOptions& options, const ModelSource& source,
                   const TokenizerSource& tokenizer, const DataSource& data);
// It throws on all ranks, and also relays any rank's advice about its cores.
void check_same_device(train::Ranks& ranks, const std::string& device,
                       const runtime::Session& session, const Notify& notify);

}  // namespace propane::commands
