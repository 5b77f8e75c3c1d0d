// Reads a LoRA adapter that peft or propane saved.
#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "graph/parameter.h"
#include "model/config.h"
#include "model/lora.h"

namespace propane::formats {

// peft lets each projection have a rank and a scale of its own, or no adapter. Here all have the
// largest rank, padded with zeros, and a scale of 1, with their own multiplied into B.
class Adapter {
 public:
  // Throws Error unless the folder holds plain LoRA for projections that such a model has.
  Adapter(const std::filesystem::path& folder, const model::Config& config);

  [[nodiscard]] const model::Lora& lora() const { return lora_; }
  // The model that it names as its base, or empty.
  [[nodiscard]] const std::string& base() const { return base_; }
  // Writes the parameters() of build_decoder(config, lora()) into `weights`, which are all zero.
  void load(std::span<const graph::Parameter> parameters, std::span<float> weights) const;

 private:
  struct Factor {
    int64_t cols = 0;
    std::vector<float> values;
  };

  model::Lora lora_;
  std::string base_;
  std::map<std::string, Factor> factors_;  // By parameter.
};

}  // namespace propane::formats
