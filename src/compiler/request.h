// What a model is wanted for. The planner turns it into decisions, and nothing changes it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "base/precision.h"
#include "compiler/ragged.h"
#include "quant/format.h"

namespace propane::compiler {

enum class Goal {
  kGradients,  // The loss and its gradients.
  kLoss,
  kLogits,
  kCache,  // It computes only what the tokens that follow need.
};

// By name, each gain's largest magnitude and the length of each other parameter's longest row.
using Peaks = std::map<std::string, float>;

struct Request {
  Goal goal = Goal::kGradients;
  int64_t rows = 1;
  int64_t seq = 1;
  // Unless it is 0, each row continues a sequence that is in a cache of so many tokens.
  int64_t cache_capacity = 0;
  // For the host's matmuls, unless they are beside an engine.
  Precision precision = Precision::kF32;
  // Without scaling, the engine's matmuls get their operands as they are, and small gradients
  // vanish.
  bool scaling = true;
  // The backward pass keeps only each layer's input, and computes the rest again.
  bool recompute = false;
  float adapter_dropout = 0;  // A training step drops this share of each adapter's inputs.
  // A type that holds the frozen weights exactly, such as their file's. The host keeps them in it.
  DType frozen_dtype = DType::kF32;
  quant::Int8 int8;
  Peaks peaks;
  // With this, `seq` is only the longest row, and the rows are packed end to end.
  std::optional<RaggedRows> ragged;
};

}  // namespace propane::compiler
