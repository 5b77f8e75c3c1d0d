// What a schedule costs: counted from its steps, and predicted from its programs.
#pragma once

#include <vector>

#include "compiler/schedule.h"
#include "target/cost.h"

namespace propane::compiler {

// For one batch, forward and backward.
struct Summary {
  int64_t passes = 0;
  std::vector<int64_t> calls;  // Of each of the schedule's programs.
  int64_t dispatches = 0;
  double engine_flop_share = 0;  // Of the matmul arithmetic.
  // Copies that only stage data or change its layout, at their size in fp16.
  int64_t host_copy_bytes = 0;
  // fp16 gradients that the host adds to its fp32 ones.
  int64_t gradient_bytes = 0;
};

Summary summarize(const Schedule& schedule, int64_t batch_rows);

// For one call of each of the schedule's programs.
std::vector<target::Cost> predict_programs(const Schedule& schedule, const target::Chip& chip);

// The engine's time for one pass.
double predict_ms(const Schedule& schedule, const target::Chip& chip);

}  // namespace propane::compiler
