// `propane generate`, and its results as JSON.
#pragma once

#include "commands/generation_flags.h"

namespace propane::commands {

struct GenerateOptions : GenerationOptions {
  std::string prompt;  // An empty prompt stands for the BOS, or else a line end.
  bool chat = false;   // The prompt is a user's message.
};

void add_generate_flags(Command& command, GenerateOptions& options);

JsonValue json_of(const GenerateResult& result);
// Prints `json` on a line, with the devices added.
void print_json(JsonValue json, const DeviceNames& devices);

// Throws Error or DeviceError.
GenerateResult generate_text(const GenerateOptions& options, const Notify& notify = ignore_notice,
                             const GenerationHooks& hooks = {});

}  // namespace propane::commands
