// What llama2.c's and maderix/ANE's files share: a header of sizes, then a Llama's tensors in fp32,
// end to end, with neighbours paired in RoPE.
#pragma once

#include <string>

#include "formats/stored_weights.h"
#include "model/config.h"

namespace propane::formats {

struct FlatModel {
  model::Config config;
  StoredWeights weights;
};

struct FlatPart {
  graph::Parameter parameter;
  bool skipped = false;  // A skipped part has only the parameter's size.
  bool is_interleaved = false;
};

// A Llama's parameters, by their places in the model.
class LlamaParameters {
 public:
  explicit LlamaParameters(const model::Config& config);
  // `module` is such as "model.norm", or within a layer "mlp.up_proj".
  [[nodiscard]] FlatPart outer(const std::string& module) const;
  [[nodiscard]] FlatPart in_layer(int64_t layer, const std::string& module) const;

 private:
  std::map<std::string, graph::Parameter> by_module_;
};

// Returns what is wrong with the sizes, such as "0 layers", or "" if they can be a Llama's.
std::string find_absurd_size(const model::Config& config);

// Throws Error unless the header and `parts` fill the file exactly.
StoredWeights lay_out(const WeightFile& file, size_t header_bytes, const model::Config& config,
                      std::span<const FlatPart> parts);

}  // namespace propane::formats
