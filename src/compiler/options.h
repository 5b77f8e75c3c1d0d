// What a model is compiled for.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "base/precision.h"
#include "base/quantize.h"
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
  kCache,  // Only the keys and values, for the tokens that follow.
};

// What calibration chose for the projection whose weights are this stretch of the frozen vector.
struct Calibrated {
  int64_t offset = 0;
  int64_t outputs = 0;
  int64_t inputs = 0;
  Quantize mode = Quantize::kNone;
  // For kW8A8, the magnitude that each input channel is measured against.
  std::vector<float> ranges;
  std::vector<float> steering;  // For rounding the weights; with none, each goes to the nearest.

  [[nodiscard]] bool holds(int64_t at) const {
    return at >= offset && at < offset + outputs * inputs;
  }
};

// Frozen weights as constants of the engine's programs, with no surface and no copy on the host.
// Compiling reads none of them: each weight file is filled in as its program is loaded.
struct Baking {
  bool on = false;
  // Of a fused pass with no gradients. 0 for as many as suit the model.
  int64_t layers_per_program = 0;
  // This schedule's share of the programs that a process may load.
  int64_t most_programs = 90;
  // Of every baked projection that `calibration` does not name; kW8A8 counts as kW8 for those.
  Quantize quantize = Quantize::kNone;
  std::vector<Calibrated> calibration;
  // Blocks whose baked programs the engine refused. They take their weights as inputs.
  std::vector<int> refused_blocks;
};

struct Options {
  Goal goal = Goal::kGradients;
  Plan plan = Plan::kHost;
  int64_t rows = 1;
  int64_t seq = 1;
  // Unless it is 0, the one row continues a sequence that is in a cache of so many tokens.
  int64_t cache_capacity = 0;
  Precision precision = Precision::kF32;  // Of the host's matmuls. Always fp32 beside an engine.
  const target::Chip* chip = nullptr;     // Unless the plan is kHost.
  // Off, the engine's matmuls get their operands as they are, and small gradients vanish.
  bool scaling = true;
  // Unless it is empty, a plan for each of the model's blocks, in place of `plan`.
  std::vector<Plan> block_plans;
  // Keeps only each layer's input for the backward pass, which works the rest out again.
  bool recompute = false;
  // A type that holds the frozen weights exactly, such as their file's. The host keeps them in it.
  DType frozen_dtype = DType::kF32;
  Baking baking;
};

// What runs at once. A larger batch takes several passes.
struct PassShape {
  int64_t rows = 1;
  int64_t seq = 1;
  [[nodiscard]] int64_t tokens() const { return rows * seq; }
};

}  // namespace propane::compiler
