// The planner: from a request and a target to decisions, with their reasons. Every command that
// compiles a model comes through here. It reads no weights, and needs no engine.
#pragma once

#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "compiler/pipeline.h"

namespace propane::device {

// The target of a plan need not be this machine.
struct Target {
  const target::Chip* chip = nullptr;
  compiler::Plan plan = compiler::Plan::kHost;  // The first plan to try.
  bool may_bake = true;
  bool emulated = false;        // The emulator needs memory of its own.
  int64_t program_budget = 90;  // It leaves room under what a process may load.
  uint64_t memory_bytes = std::numeric_limits<uint64_t>::max();

  [[nodiscard]] Target host() const { return {.chip = chip, .memory_bytes = memory_bytes}; }
};

// Baked programs cannot be shared between layers, so they must fit the budget and be worth it.
struct Baking {
  int64_t programs = 0;
  // These are predictions for the batch, with the weights baked and as inputs. Both are 0 if the
  // choice did not come down to them.
  double baked_ms = 0;
  double input_ms = 0;
};

struct Planned {
  compiler::Schedule schedule;     // It has only its decisions if the chip refuses them.
  std::optional<Refusal> refusal;  // Why the target cannot run it.
  std::optional<Baking> baking;    // If there was that choice to make.
  std::vector<std::string> reasons;
};

// The choices that need no whole schedule: the micro-batch and the tiles. Nothing is baked.
compiler::Decisions decide(const graph::Model& model, const compiler::Request& request,
                           const Target& target);
// Those decisions, with the frozen weights baked into as few programs as suit the model.
compiler::Decisions bake(const graph::Model& model, compiler::Decisions decisions,
                         int64_t program_budget);

// A request with a cache is planned without regard to memory, which its executables share: see
// plan_generation.
Planned plan(const graph::Model& model, const compiler::Request& request, const Target& target);

// The plans that a block falls back to, in order, if `plan` fails. The host comes after them.
std::vector<compiler::Plan> fallbacks(compiler::Plan plan);

// Generation has one executable that decodes a token for each of the request's rows, and others
// that only fill one row's cache.
inline constexpr int64_t kDecodeLength = 1;
// The same decisions, for the executable that takes so many tokens.
compiler::Decisions for_length(compiler::Decisions decisions, int64_t length);

struct GenerationPlan {
  compiler::Decisions engine, host;
  std::vector<Shape> caches;  // Of one row.
  DType cache_dtype = DType::kF32;
  std::optional<Refusal> engine_refusal;  // The chip cannot take the model.
  std::optional<Refusal> refusal;         // The memory cannot.
};

// The engine's share is so many executables, which may be none. A GPU shares the memory.
GenerationPlan plan_generation(const graph::Model& model, compiler::Request request, Target target,
                               int64_t engine_executables, bool uses_host, uint64_t gpu_bytes = 0);

}  // namespace propane::device
