// What a schedule costs: counted from its steps, and predicted from its programs.
#pragma once

#include <vector>

#include "compiler/schedule.h"
#include "target/cost.h"

namespace propane::compiler {

// The counts are for the whole batch that was requested, forward and backward.
struct Summary {
  int64_t micro_batches = 0;
  std::vector<int64_t> calls;  // Each of the schedule's programs has a count.
  int64_t dispatches = 0;
  double engine_flop_share = 0;
  int64_t host_copy_bytes = 0;  // Copies that only stage data or change its layout, as fp16.
  int64_t gradient_bytes = 0;   // fp16 gradients that the host adds to its fp32 ones.
  uint64_t scratch_bytes = 0;   // The arena, and the surfaces that are the schedule's own.
  uint64_t copy_bytes = 0;      // The working copies of weights.
  uint64_t baked_bytes = 0;     // The weights that the programs hold.
};

Summary summarize(const Schedule& schedule);

// Gives the cost of one call of each of the schedule's programs.
std::vector<target::Cost> predict_programs(const Schedule& schedule);
// The engine's time for the whole batch.
double predict_ms(const Schedule& schedule);

}  // namespace propane::compiler
