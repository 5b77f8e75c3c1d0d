// What an adapter needs to know of the model under it. Each function reads only a few rows.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "model/config.h"
#include "model/weights.h"

namespace propane::formats {

// Returns the name and revision by which peft finds a Hugging Face folder from any working folder:
// the hub's if it is in the hub's cache, and otherwise its absolute path.
std::pair<std::string, std::optional<std::string>> name_base(const std::filesystem::path& folder);

// It depends on a sample of the tensors' values, and not on the files that hold them.
std::string fingerprint_base(const model::Config& config, const model::ReadRows& read);
// Tells whether two fingerprints are of one model, which may have been rounded to 16 bits.
bool same_base(const std::string& a, const std::string& b);

// Reads the rows of these tokens, end to end, in one of model::token_tables().
std::vector<float> read_token_rows(const model::Config& config, const model::ReadRows& read,
                                   const std::string& table, std::span<const int32_t> tokens);

// Returns the `candidates` that the model never learned, in ascending order. LoRA on the
// projections cannot tell such a token from others, so its rows must be trained too.
std::vector<int32_t> untrained_tokens(const model::Config& config, const model::ReadRows& read,
                                      std::span<const int32_t> candidates);

}  // namespace propane::formats
