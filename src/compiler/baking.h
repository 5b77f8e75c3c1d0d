// Whether to bake a model's frozen weights into its programs.
#pragma once

#include <cstdint>

#include "compiler/options.h"
#include "compiler/schedule.h"
#include "graph/model.h"

namespace propane::compiler {

// The weight files that the engine holds for a schedule's baked programs.
uint64_t baked_bytes(const Schedule& schedule);

struct BakingChoice {
  bool bakes = false;
  int64_t programs = 0;  // If baked.
  bool within_ration = false;
  // Of one pass. Both are 0 if the choice did not come down to them.
  double baked_ms = 0;
  double input_ms = 0;
};

// Baked programs cannot be shared between layers, so they must fit options.baking.most_programs,
// and be predicted to run faster. int8 has no other form: for that, this throws Error unless they
// fit. Throws as compile() does.
BakingChoice choose_baking(const graph::Model& model, Options options);

}  // namespace propane::compiler
