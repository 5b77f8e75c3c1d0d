// Settles how a decoder will run, before any weight is read.
#pragma once

#include <vector>

#include "runtime/decoder.h"

namespace propane::runtime {

struct DecoderPlan {
  Sides sides;
  compiler::Options host, engine;  // For options_for_pass. Unused sides' are meaningless.
  std::vector<Shape> cache_shapes;
  DType cache_dtype = DType::kF32;
};

constexpr bool uses(Sides sides, Side side) {
  return sides.prefill == side || sides.decode == side;
}

// Needs no engine. Throws Error if the memory cannot take the model or the cache, or if the chip
// cannot and the host may not take over. If it may, it is left everything, with a notice.
DecoderPlan plan_decoder(const graph::Model& model, const DecoderOptions& options);

// The plan's `engine` alone, whatever memory this machine has. Throws Error if the chip cannot.
compiler::Options plan_engine_side(const graph::Model& model, const DecoderOptions& options);

}  // namespace propane::runtime
