// From our graph to ggml's, for one run of tokens.
#pragma once

#include <ggml-cpp.h>

#include <map>
#include <vector>

#include "gpu/module.h"

namespace propane::gpu {

// It holds the descriptions of so many tensors and a graph of them, and none of their values.
ggml_context_ptr make_context(size_t tensors);

// The tensors that hold a graph's weights. An embedding's table has none, since the host looks up
// its rows.
struct Weights {
  explicit Weights(const graph::Graph& graph);

  ggml_context_ptr context;
  std::map<graph::ValueId, ggml_tensor*> tensors;
};

struct Lowered {
  // The host computes these, once they have memory.
  struct Input {
    ggml_tensor* tensor;
    std::function<void(const kernels::Matrix& values, const ReadRows& read)> write;
  };

  ggml_context_ptr context;
  ggml_cgraph* graph = nullptr;
  std::vector<Input> inputs;
  std::vector<ggml_tensor*> caches;  // They have no memory yet.
  ggml_tensor* monitor = nullptr;    // It is finite unless a value overflowed.
  std::optional<std::string> unsupported;
};

// The result refers to `graph`, `weights` and the run's tokens.
Lowered lower(const graph::Graph& graph, const Weights& weights, const Run& run,
              ggml_backend_dev_t device);

}  // namespace propane::gpu
