// A model as transformers saves it: config.json, model.safetensors and the tokenizer's files.
#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>

#include "formats/stored_weights.h"
#include "model/weights.h"

namespace propane::formats {

inline constexpr std::string_view kConfigFile = "config.json";
inline constexpr std::string_view kWeightsFile = "model.safetensors";
inline constexpr std::string_view kShardIndexFile = "model.safetensors.index.json";
inline constexpr const char* kGenerationFile = "generation_config.json";
inline constexpr std::string_view kTemplatesFolder = "additional_chat_templates";

// Maps each path within the folder to the file's contents.
using Files = std::map<std::string, std::string>;

// Maps the folder's weights, in one file or in shards. Throws Error unless they are exactly
// `parameters`.
StoredWeights open_hf_weights(const std::filesystem::path& folder, const model::Config& config,
                              std::span<const graph::Parameter> parameters);

// Reads the files of `folder` that go with a tokenizer. Text comes as UTF-8 with no byte-order
// mark.
Files read_tokenizer_files(const std::filesystem::path& folder);

// Lists the names that write_hf_folder may write, the weights first, except in kTemplatesFolder.
std::span<const std::string_view> hf_file_names();

// Streams `parameters` from `read`, and folds config.residual_scale into them. Each file is
// replaced atomically, the weights last.
void write_hf_folder(const std::filesystem::path& folder, const model::Config& config,
                     std::span<const graph::Parameter> parameters, const model::ReadRows& read,
                     const Files& tokenizer, DType dtype = DType::kF32);
inline void write_hf_folder(const std::filesystem::path& folder, const model::Config& config,
                            std::span<const graph::Parameter> parameters,
                            std::span<const float> weights, const Files& tokenizer) {
  write_hf_folder(folder, config, parameters, model::rows_of(weights), tokenizer);
}

}  // namespace propane::formats
