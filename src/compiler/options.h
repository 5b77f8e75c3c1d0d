// What a model is compiled for.
#pragma once

#include <cstdint>

#include "base/dtype.h"
#include "target/chip.h"

namespace propane::compiler {

// Which nodes go to the engine.
enum class Plan { kHost, kFused };

enum class Goal {
  kGradients,  // The loss and its gradients.
  kLoss,
  kLogits,
};

struct Options {
  Goal goal = Goal::kGradients;
  Plan plan = Plan::kHost;
  int64_t rows = 1;
  int64_t seq = 1;
  DType precision = DType::kF32;       // Of the host's matmuls: fp32 or bf16.
  const target::Chip* chip = nullptr;  // Unless the plan is kHost.
  // Off, the engine's matmuls get their operands as they are, and small gradients vanish.
  bool scaling = true;
};

}  // namespace propane::compiler
