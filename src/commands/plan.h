// One forward and backward pass, compiled and costed but not run.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/notice.h"
#include "commands/device.h"
#include "commands/lora_options.h"
#include "compiler/baking.h"
#include "compiler/summary.h"
#include "target/cost.h"

namespace propane::commands {

struct PlanOptions {
  std::string model;
  int64_t batch_size = 1;
  std::optional<int64_t> seq_len;
  compiler::Plan plan = compiler::Plan::kFused;
  std::string chip = "m4";
  LoraOptions lora;
  bool recompute = false;
  bool bake = true;
  Quantize quantize = Quantize::kNone;  // Plans the forward pass of `eval`.
  std::filesystem::path calibration;
  std::filesystem::path emit;  // Unless it is empty, gets a folder for each program.
};

struct PlannedProgram {
  std::string name;
  int64_t calls = 0;
  target::Cost cost;  // Of one call.
};

struct PlanResult {
  const target::Chip* chip = nullptr;
  int64_t seq_len = 0;
  compiler::MicroBatch pass;  // Padded.
  compiler::Summary summary;
  std::vector<PlannedProgram> programs;
  double predicted_ms = 0;   // Of every call to the engine; the host's work is not in it.
  size_t working_bytes = 0;  // Surfaces and activations; the fp32 training state is not in it.
  std::optional<compiler::BakingChoice> baking;  // If there was one to make.
  uint64_t baked_bytes = 0;
  std::optional<Int8Share> int8;
};

// Reads the model's config alone and allocates nothing of its size, unless it must calibrate or
// emit baked weights. Throws Error.
PlanResult plan_model(const PlanOptions& options, const Notify& notify = ignore_notice);

}  // namespace propane::commands
