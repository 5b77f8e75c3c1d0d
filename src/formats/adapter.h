// A LoRA adapter as peft saves it.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>

#include "graph/parameter.h"
#include "model/config.h"
#include "model/lora.h"
#include "model/weights.h"

namespace propane::formats {

inline constexpr std::string_view kAdapterWeightsFile = "adapter_model.safetensors";
inline constexpr std::string_view kAdapterConfigFile = "adapter_config.json";

// peft puts the first before a module's name, and the second after it for trained tokens' rows.
inline constexpr const char* kPeftPrefix = "base_model.model.";
inline constexpr const char* kPeftTokenRows = ".token_adapter.trainable_tokens_delta";
// This key is in the metadata of the weights' file, where peft ignores it.
inline constexpr const char* kFingerprintKey = "propane_base_fingerprint";

struct AdapterConfig {
  model::Lora lora;
  bool is_base_transposed = false;      // A and B lie the same way in every family.
  std::optional<std::string> base;      // It is a hub name or folder, if transformers can load it.
  std::optional<std::string> revision;  // It is set for a base on the hub.
  std::string fingerprint;
  // Holds the base's rows of lora.tokens in each of token_tables(). peft stores rows, not deltas.
  std::map<std::string, std::vector<float>> token_rows;
};

// `read` gives the base's weights, and `folder` is where they are if it is a Hugging Face folder.
AdapterConfig describe_adapter(const model::Config& config, const model::Lora& lora,
                               const std::optional<std::filesystem::path>& folder,
                               const model::ReadRows& read);

// Each file is replaced atomically, the weights last.
void write_adapter(const std::filesystem::path& folder, const AdapterConfig& config,
                   std::span<const graph::Parameter> parameters, std::span<const float> weights);

}  // namespace propane::formats
