// `propane generate`, and the flags and JSON that the other commands which write text share with
// it.
#pragma once

#include "commands/shared_flags.h"
#include "commands/text_generator.h"

namespace propane::commands {

inline constexpr int64_t kDefaultSequences = 8, kMostSequences = 256;

struct GenerateOptions : GenerationOptions {
  std::string prompt;  // An empty prompt stands for the BOS, or else a line end.
  bool chat = false;   // The prompt is a user's message.
};

// Adds the flags of sampling, of the adapter and of the devices.
void add_generation(Command& command, GenerationOptions& options, int64_t default_max_tokens);
// Adds --system and --chat-template.
void add_chat_flags(Command& command, GenerationOptions& options);
void add_sequences(Command& command, int64_t& batch_size);
void add_generate_flags(Command& command, GenerateOptions& options);

JsonValue json_of(const GenerateResult& result);
// Prints `json` on a line, with the devices added.
void print_json(JsonValue json, const DeviceNames& devices);

// Throws Error or DeviceError.
GenerateResult generate_text(const GenerateOptions& options, const Notify& notify = ignore_notice,
                             const GenerationHooks& hooks = {});

}  // namespace propane::commands
