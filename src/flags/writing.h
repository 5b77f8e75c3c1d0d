// The flags of `generate` and `chat`.
#pragma once

#include <string>

#include "api/generate.h"
#include "flags/command.h"

namespace propane::flags {

// --prefill-device and --decode-device. After add_device.
void add_phase_devices(Command& command, api::LoadOptions& options);
// All those, --adapter, --tokenizer and the flags of sampling.
void add_writing(Command& command, api::WritingOptions& options, int64_t default_max_tokens);
// Those, --model, --prompt and --context.
void add_generate_flags(Command& command, api::GenerateOptions& options);
// For a flag's value. Throws Error unless it is UTF-8.
std::string checked_text(std::string text);

}  // namespace propane::flags
