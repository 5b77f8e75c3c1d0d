// From a model to a schedule.
#pragma once

#include "compiler/options.h"
#include "compiler/schedule.h"
#include "graph/model.h"

namespace propane::compiler {

// Allocates nothing of the model's size. Throws Error if the model or the sequence is too large for
// the chip.
Schedule compile(const graph::Model& model, const Options& options);

}  // namespace propane::compiler
