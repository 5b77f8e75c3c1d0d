// Turns the stages of a graph into steps, each program written once however often it is called.
#pragma once

#include "compiler/placement.h"
#include "compiler/schedule.h"
#include "graph/model.h"

namespace propane::compiler {

// Every value still has memory of its own: see plan_memory.
Schedule write_schedule(const graph::Model& model, const graph::Graph& graph,
                        const Placement& placement, PassShape pass, const Options& options);

}  // namespace propane::compiler
