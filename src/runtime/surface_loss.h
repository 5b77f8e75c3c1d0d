// The loss and its gradient, on logits that stay in the engine's surfaces.
#pragma once

#include "runtime/host_ops.h"
#include "runtime/workspace.h"

namespace propane::runtime {

// For a call that compiler::take_loss_in_place made. No engine call may hold its surfaces.
Task bind_surface_loss(const compiler::HostCall& call, const Workspace& workspace);

}  // namespace propane::runtime
