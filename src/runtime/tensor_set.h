// One fp32 tensor for each of a model's parameters: its weights, or a moment of the optimizer.
#pragma once

#include <span>
#include <vector>

#include "base/buffer.h"
#include "graph/parameter.h"

namespace propane::runtime {

class TensorSet {
 public:
  // All zero.
  explicit TensorSet(std::vector<graph::Parameter> parameters)
      : parameters_(std::move(parameters)), data_(sizeof(float) * total_elements(parameters_)) {}

  [[nodiscard]] const std::vector<graph::Parameter>& parameters() const { return parameters_; }
  [[nodiscard]] std::span<float> all() const { return data_.as<float>(); }
  std::span<float> operator[](const graph::Parameter& parameter) const {
    return all().subspan(parameter.offset, parameter.shape.elements());
  }

 private:
  std::vector<graph::Parameter> parameters_;
  Buffer data_;
};

}  // namespace propane::runtime
