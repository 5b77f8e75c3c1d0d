// Flags that the commands which write text share.
#pragma once

#include "commands/shared_flags.h"
#include "commands/text_generator.h"

namespace propane::commands {

inline constexpr int64_t kDefaultSequences = 8, kMostSequences = 256;

// Adds the flags of sampling, of the adapter and of the devices.
void add_generation(Command& command, GenerationOptions& options, int64_t default_max_tokens);
// Adds --system and --chat-template.
void add_chat_flags(Command& command, GenerationOptions& options);
void add_sequences(Command& command, int64_t& batch_size);

}  // namespace propane::commands
