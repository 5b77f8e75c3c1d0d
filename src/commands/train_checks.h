// What `train` checks before it writes anything. Each function throws Error.
#pragma once

#include "commands/train_inputs.h"

namespace propane::commands {

void check_flags(const TrainOptions& options);
// Checks that the run and its trace can be written, and would harm no input.
void check_outputs(const TrainOptions& options, const TrainInputs& inputs);
// Checks that the job can go on from `progress`.
void check_progress(const TrainOptions& options, const train::Job& job,
                    const train::Progress& progress, const Notify& notify);

// These throw on all ranks. The second also relays any rank's advice about its cores.
void check_same_job(const TrainOptions& options, const train::Recipe& recipe,
                    const train::Job& job);
void check_same_device(train::Ranks& ranks, const std::string& device,
                       const runtime::Session& session, const Notify& notify);

}  // namespace propane::commands
