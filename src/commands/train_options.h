// The options of `train`, and what a run stores, inherits and compares by their table.
#pragma once

#include <filesystem>
#include <string>

#include "commands/train.h"

namespace propane::commands {

void add_train_flags(Command& command, TrainOptions& options);

// Reads, as a line of JSON, the flags of the run in `out`, whose newest checkpoint has `header`.
std::string read_stored_flags(const std::filesystem::path& out, const std::string& header);
// Sets the flags that were left out. Throws Error.
void inherit_flags(const std::string& stored, TrainOptions& options);

// The next three take options whose defaults have been settled.

// `fingerprints` has those of "model", "tokenizer" and "data".
train::Recipe make_recipe(TrainOptions options, model::Config config, JsonValue fingerprints,
                          int64_t rows_per_step);
// Returns the "settings" of propane-run.json.
Given list_settings(TrainOptions options, const std::string& device);
// Lists what all ranks must share. Files count by what they hold, so their paths may differ.
JsonValue list_shared_facts(TrainOptions options, const train::Recipe& recipe);

}  // namespace propane::commands
