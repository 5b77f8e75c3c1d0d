// Continues a run of tokens, with a cache of keys and values.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "graph/model.h"
#include "runtime/tensor_set.h"

namespace propane::generate {

struct Settings {
  int64_t max_tokens = 256;
  double temperature = 0.8;
  int64_t seed = 0;
  // The most tokens that the model sees; 0 for all. When they are reached, it starts again from the
  // last half of them.
  int64_t context = 0;
};

struct Continuation {
  std::vector<int32_t> ids;
  double seconds = 0;  // Reading the prompt included.
};

// `prompt` must not be empty. `on_token` gets each id, and returns whether to go on.
Continuation continue_tokens(const graph::Model& model, const runtime::TensorSet& weights,
                             std::span<const int32_t> prompt, const Settings& settings,
                             const std::function<bool(int32_t)>& on_token);

}  // namespace propane::generate
