// Keeps the ranks on one and the same run.
#pragma once

#include <string>

#include "base/json_writer.h"
#include "data/windows.h"
#include "train/distributed/ranks.h"
#include "train/state.h"

namespace propane::train {

// Throws Error on every rank, naming the fields, unless all have the same `facts`.
void require_same(Ranks& ranks, const JsonValue& facts);

// Hashes every window's tokens and targets.
std::string fingerprint_windows(const data::Windows& windows);

// Gives every rank the state of rank 0.
void share_state(Ranks& ranks, State& state);

// Equal gradients give equal weights, unless the ranks' processors round differently.
bool have_same_weights(Ranks& ranks, const State& state);

}  // namespace propane::train
