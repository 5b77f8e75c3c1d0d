// A run's flags and measures, as propane-run.json records them.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "commands/api.h"
#include "commands/tokenizer_source.h"

namespace propane::commands {

// Those that were given, and the defaults of those that bear most on what it learns.
std::map<std::string, std::string> list_settings(const TrainOptions& options, const train::Job& job,
                                                 const std::optional<model::Lora>& lora,
                                                 const std::string& device);

// The mean length in UTF-8 of the targets that a validation scores, by which losses under different
// tokenizers can be compared. A special token stands for no text.
std::optional<double> val_bytes_per_token(const train::Job& job, const TokenizerSource& tokenizer);

}  // namespace propane::commands
