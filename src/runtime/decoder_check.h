// An engine must prove each cached pass against the host before it is trusted with it.
#pragma once

#include <optional>
#include <string>

#include "runtime/cached_passes.h"

namespace propane::runtime {

// Baked programs hold the model's own weights, so these are what is tried: on random tokens, in the
// free slots from `position` on. Empty if `pass` agrees with the host, else what is wrong; nothing
// if it left the engine's range, which may be the model's doing. Throws DeviceError if it fails.
std::optional<std::string> judge_pass(CachedPass& pass, CachedPasses& host, Sequence& sequence,
                                      int64_t position, Quantize quantize);

}  // namespace propane::runtime
