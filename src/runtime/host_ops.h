// Binds each op of the IR to its host kernel. An op that needs one and has none fails to compile.
#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <memory>

#include "kernels/convert.h"
#include "kernels/rope.h"
#include "runtime/workspace.h"

namespace propane::runtime {

// This changes from one run of a schedule to the next.
struct RunState {
  bool adds_gradients = false;  // Otherwise this is a step's first micro-batch, and replaces them.
  std::span<const Place> places;  // With a cache, each row of the feed has one.
  int64_t tokens = 0;             // So many tokens are not padding.
  int64_t scored = 0;

  [[nodiscard]] int64_t rows_of(const compiler::View& view) const {
    if (view.counts == compiler::Rows::kFixed) return view.rows;
    const int64_t count = view.counts == compiler::Rows::kTokens ? tokens : scored;
    return std::clamp<int64_t>(count - view.first_token, 0, view.rows);
  }

  [[nodiscard]] kernels::Write write_for(const compiler::View& view) const {
    const bool adds =
        view.space == compiler::Space::kGradients && (adds_gradients || !view.first_write);
    return adds ? kernels::Write::kAdd : kernels::Write::kAssign;
  }
};

using Task = std::function<void(const RunState&)>;

// Layers with equal frequencies share a table.
using RopeTables = std::map<std::vector<float>, std::shared_ptr<const kernels::RopeTable>>;

// `call` and `workspace` must outlive the task. No engine call may hold its surfaces as it runs.
Task bind_host_call(const compiler::HostCall& call, const Workspace& workspace, int64_t seq,
                    RopeTables& rope_tables);

}  // namespace propane::runtime
