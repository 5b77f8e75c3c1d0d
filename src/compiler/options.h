// What a model is compiled for.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "target/chip.h"

namespace propane::compiler {

// Which nodes go to the engine, and how. In the order in which the self-check falls back.
enum class Plan {
  kFused,
  kClassic,
  kClassicPacked,       // Each program has one input, with its weight beside the activations.
  kClassicHostSoftmax,  // Attention's mask and softmax run on the host.
  kClassicPackedHostSoftmax,
  kHost,
};

inline constexpr std::array kEnginePlans = {Plan::kFused, Plan::kClassic, Plan::kClassicPacked,
                                            Plan::kClassicHostSoftmax,
                                            Plan::kClassicPackedHostSoftmax};
inline constexpr std::array<std::string_view, 6> kPlanNames = {
    "fused", "classic", "classic-packed", "classic-host-softmax", "classic-packed-host-softmax",
    "host"};

constexpr std::string_view name_of(Plan plan) { return kPlanNames[static_cast<size_t>(plan)]; }
constexpr bool packs_inputs(Plan plan) {
  return plan == Plan::kClassicPacked || plan == Plan::kClassicPackedHostSoftmax;
}
constexpr bool has_host_softmax(Plan plan) {
  return plan == Plan::kClassicHostSoftmax || plan == Plan::kClassicPackedHostSoftmax;
}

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
  DType precision = DType::kF32;       // Of the host's matmuls: bf16 holds only with no engine.
  const target::Chip* chip = nullptr;  // Unless the plan is kHost.
  // Off, the engine's matmuls get their operands as they are, and small gradients vanish.
  bool scaling = true;
  // Unless it is empty, a plan for each of the model's blocks, in place of `plan`.
  std::vector<Plan> block_plans;
  // Keeps only each layer's input for the backward pass, which works the rest out again.
  bool recompute = false;
  // A type that holds the frozen weights exactly, such as their file's. The host keeps them in it.
  DType frozen_dtype = DType::kF32;
};

// What runs at once. A larger batch takes several passes.
struct PassShape {
  int64_t rows = 1;
  int64_t seq = 1;
  [[nodiscard]] int64_t tokens() const { return rows * seq; }
};

}  // namespace propane::compiler
