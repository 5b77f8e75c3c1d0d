// What `generate` and `chat` share: their flags, and how they show what a model wrote.
#pragma once

#include <string>
#include <string_view>

#include "api/generate.h"
#include "base/json.h"
#include "cli/command.h"

namespace propane::cli {

// --prefill-device and --decode-device. After add_device.
void add_phase_devices(Command& command, api::LoadOptions& options);
// All those, --adapter, --tokenizer and the flags of sampling.
void add_writing(Command& command, api::WritingOptions& options);
// For a flag's value. Throws Error unless it is UTF-8.
std::string checked_text(std::string text);

// Writes whole characters to standard output. Controls are spelt out unless that is a file, since a
// pipe may end at a terminal.
void print_text(std::string_view text);

JsonObject describe(const api::GenerateResult& result);
JsonObject& add_devices(JsonObject& json, const api::DeviceNames& devices);
// "12 tokens, 30.5 tokens/s on cpu"
std::string summarize(const api::GenerateResult& result);

}  // namespace propane::cli
