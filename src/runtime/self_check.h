// An engine must prove each block against the host before it is trusted with it.
#pragma once

#include <vector>

#include "base/notice.h"
#include "compiler/options.h"
#include "engine/engine.h"
#include "graph/model.h"
#include "runtime/verdict_cache.h"

namespace propane::runtime {

// For Options::block_plans: each block's first plan, from options.plan down, that the engine runs
// rightly. A block's forward and backward programs fall together, and `notify` hears of each fall.
std::vector<compiler::Plan> check_blocks(const graph::Model& model,
                                         const compiler::Options& options, engine::Engine& engine,
                                         const VerdictCache& cache, const Notify& notify);

}  // namespace propane::runtime
