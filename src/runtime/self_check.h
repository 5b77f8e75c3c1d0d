// An engine must prove each block against the host before it is trusted with it.
#pragma once

#include "base/notice.h"
#include "compiler/decisions.h"
#include "engine/engine.h"
#include "graph/model.h"
#include "runtime/verdict_cache.h"

namespace propane::runtime {

// `options`, with block_plans holding each block's first plan, from options.plan down, that the
// engine runs rightly. A baked block that fails first takes its weights as inputs. A block's
// forward and backward programs fall together, and `notify` hears of each fall.
compiler::Options check_blocks(const graph::Model& model, const compiler::Options& options,
                               engine::Engine& engine, const VerdictCache& cache,
                               const Notify& notify);

}  // namespace propane::runtime
