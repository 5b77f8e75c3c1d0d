// A model's tensors. The trained ones lie end to end in one vector, and the frozen ones in another.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/shape.h"

namespace propane::graph {

struct Parameter {
  std::string name;    // As in a Hugging Face folder: "model.layers.0.mlp.up_proj.weight".
  Shape shape;         // A matrix is [outputs, inputs]; a norm's gain is a vector.
  int64_t offset = 0;  // In elements.
  bool frozen = false;
};

inline int64_t total_elements(const std::vector<Parameter>& parameters) {
  return parameters.empty() ? 0 : parameters.back().offset + parameters.back().shape.elements();
}

}  // namespace propane::graph
