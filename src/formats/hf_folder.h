// A model as transformers saves it: config.json, model.safetensors and the tokenizer's files.
#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>

#include "base/mapped_file.h"
#include "formats/safetensors.h"
#include "graph/parameter.h"
#include "model/config.h"

namespace propane::formats {

inline constexpr std::string_view kConfigFile = "config.json";
inline constexpr std::string_view kWeightsFile = "model.safetensors";

// Contents by name.
using Files = std::map<std::string, std::string>;

class HfWeights {
 public:
  // Maps the folder's weights. Throws Error unless they are exactly `parameters`.
  HfWeights(const std::filesystem::path& folder, std::span<const graph::Parameter> parameters);

  [[nodiscard]] Bytes bytes() const { return file_.bytes(); }
  // Takes config.residual_scale out of the weights, so that the model computes what it did. Throws
  // Error if a weight is not finite.
  void read(const model::Config& config, std::span<const graph::Parameter> parameters,
            std::span<float> weights) const;

 private:
  [[nodiscard]] std::string stored_name(const std::string& name) const;

  std::filesystem::path path_;
  MappedFile file_;
  Safetensors tensors_;
  bool tied_;
};

// Those of the files which go with a tokenizer that `folder` has.
Files read_tokenizer_files(const std::filesystem::path& folder);

// Every name that write_hf_folder may write, the weights first.
std::span<const std::string_view> hf_file_names();

// Folds config.residual_scale into the weights. Each file is replaced atomically, the weights last.
void write_hf_folder(const std::filesystem::path& folder, const model::Config& config,
                     std::span<const graph::Parameter> parameters, std::span<const float> weights,
                     const Files& tokenizer);

}  // namespace propane::formats
