// A LoRA adapter as peft saves it.
#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <span>
#include <string>

#include "graph/parameter.h"
#include "model/config.h"
#include "model/lora.h"

namespace propane::formats {

inline constexpr std::string_view kAdapterWeightsFile = "adapter_model.safetensors";
inline constexpr std::string_view kAdapterConfigFile = "adapter_config.json";
inline constexpr std::array kAdapterFiles = {kAdapterWeightsFile, kAdapterConfigFile};

struct AdapterConfig {
  model::Lora lora;
  model::Architecture architecture = model::Architecture::kLlama;
  std::optional<std::string> base;  // A hub name or a folder, if transformers could load the base.
};

// Each file is replaced atomically, the weights last.
void write_adapter(const std::filesystem::path& folder, const AdapterConfig& config,
                   std::span<const graph::Parameter> parameters, std::span<const float> weights);

}  // namespace propane::formats
