// `train --trace FILE`.
#pragma once

#include "commands/api.h"

namespace propane::commands {

// These do nothing if options.trace is empty, and throw Error.

// That the file can be written, and would harm nothing. Changes nothing on disk.
void check_trace(const TrainOptions& options);
// Once options.out exists. The session writes the file for as long as it lives.
void start_trace(const TrainOptions& options, const Device& device, runtime::Session& session,
                 const Notify& notify);

}  // namespace propane::commands
