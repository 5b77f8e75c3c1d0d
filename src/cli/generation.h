// How `generate` and `chat` show what a model wrote.
#pragma once

#include <string>
#include <string_view>

#include "base/json_writer.h"
#include "commands/generate.h"

namespace propane::cli {

// Writes whole characters to standard output. Controls are spelt out unless that is a file, since a
// pipe may end at a terminal.
void print_text(std::string_view text);

JsonValue describe(const commands::GenerateResult& result);
// Prints `json` on a line, with the devices added.
void print_json(JsonValue json, const commands::DeviceNames& devices);
// "12 tokens, 30.5 tokens/s on cpu"
std::string summarize(const commands::GenerateResult& result);

}  // namespace propane::cli
