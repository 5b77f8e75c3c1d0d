// Reads a LoRA adapter that peft, mlx-lm or propane saved.
#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "graph/parameter.h"
#include "model/config.h"
#include "model/lora.h"
#include "model/weights.h"

namespace propane::formats {

// peft lets each projection have a rank and a scale of its own, or no adapter. Here all have the
// largest rank, padded with zeros, and the first one's scale. Any other scale is made up for in B.
class Adapter {
 public:
  // Throws Error unless the folder holds plain LoRA for projections that such a model has.
  Adapter(const std::filesystem::path& folder, const model::Config& config);

  [[nodiscard]] const model::Lora& lora() const { return lora_; }
  // Adds tokens to lora(). Those that the adapter has not trained start as the base has them.
  void add_tokens(std::span<const int32_t> tokens);
  [[nodiscard]] const std::filesystem::path& weights_file() const { return weights_file_; }
  // Returns the model that the adapter names as its base, or an empty string.
  [[nodiscard]] const std::string& base() const { return base_; }
  // It is empty unless propane trained the adapter.
  [[nodiscard]] const std::string& fingerprint() const { return fingerprint_; }
  // Writes the parameters() of build_decoder(config, lora()) into `weights`, which are all zero.
  // `base` reads that model's frozen().
  void load(std::span<const graph::Parameter> parameters, const model::ReadRows& base,
            std::span<float> weights) const;

 private:
  class Reader;
  struct Factor {
    int64_t cols = 0;
    std::vector<float> values;
  };
  struct TokenRows {
    std::vector<int32_t> tokens;
    std::vector<float> values;
  };

  void read_projections(Reader& reader);
  void read_tokens(Reader& reader);

  model::Config config_;
  model::Lora lora_;
  std::filesystem::path weights_file_;
  std::string base_;
  std::string fingerprint_;
  std::map<std::string, Factor> factors_;        // The key is the parameter.
  std::map<std::string, TokenRows> token_rows_;  // The key is the table.
};

}  // namespace propane::formats
