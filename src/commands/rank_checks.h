// What the ranks of a run must have in common. Each throws Error on all of them, naming the
// difference, and does nothing in a run of one.
#pragma once

#include "commands/api.h"
#include "train/checkpoint.h"

namespace propane::commands {

// Files are compared by what they hold, so their paths may differ.
void check_same_run(const TrainOptions& options, const train::Recipe& recipe,
                    const train::Job& job);

// It also passes on any rank's advice about its cores.
void check_same_device(train::Ranks& ranks, const Device& device, const runtime::Session& session,
                       const Notify& notify);

}  // namespace propane::commands
