// The flags of `generate` and `chat`.
#pragma once

#include <string>

#include "commands/command.h"
#include "commands/generate.h"

namespace propane::commands {

// --prefill-device and --decode-device. After add_device.
void add_phase_devices(Command& command, LoadOptions& options);
// All those, --adapter, --tokenizer and the flags of sampling.
void add_generation(Command& command, GenerationOptions& options, int64_t default_max_tokens);
// Those, --model, --prompt and --context.
void add_generate_flags(Command& command, GenerateOptions& options);
// For a flag's value. Throws Error unless it is UTF-8.
std::string checked_text(std::string text);

}  // namespace propane::commands
