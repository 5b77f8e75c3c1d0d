// What `--model` names.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "base/notice.h"
#include "graph/model.h"
#include "model/config.h"
#include "runtime/tensor_set.h"

namespace propane::api {

struct ModelSource {
  std::string name;
  model::Config config;
  std::optional<std::filesystem::path> folder;  // Empty where the weights are random.

  // Reads the config alone. Throws Error.
  static ModelSource find(const std::string& name, const Notify& notify);

  // Throws Error if the machine cannot hold `copies` of the weights.
  [[nodiscard]] graph::Model build(int copies = 1) const;
  // The folder's weights, or random ones.
  void load(uint64_t seed, runtime::TensorSet& weights) const;
  // For using a model as it is, where random weights may be a surprise.
  [[nodiscard]] runtime::TensorSet load(const graph::Model& model, uint64_t seed,
                                        const Notify& notify) const;
  // `--seq-len`, or its default.
  [[nodiscard]] int64_t sequence_length(std::optional<int64_t> asked, const Notify& notify) const;
};

}  // namespace propane::api
