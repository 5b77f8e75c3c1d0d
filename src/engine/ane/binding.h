// Matching a program's ports to what its loaded model says of itself.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/ane/objc.h"
#include "engine/engine.h"

namespace propane::engine::ane {

enum class Direction { kInput, kOutput };

// Returns each port's index in a request, found by its symbol. Throws DeviceError if the model's
// `attributes` give a port another type or layout than TensorType does. Needs a Pool.
std::vector<int64_t> bind_ports(Id attributes, Direction direction, const std::vector<Port>& ports);

}  // namespace propane::engine::ane
