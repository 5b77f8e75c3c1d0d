// Reads the gauges in which a schedule's programs leave their worst magnitudes.
#pragma once

#include "runtime/workspace.h"

namespace propane::runtime {

// The worst of the latest pass, going forward or backward, as a share of what is safe. From 1 on,
// its results cannot be trusted. Never NaN.
float read_pressure(const Workspace& workspace, bool backward);

}  // namespace propane::runtime
