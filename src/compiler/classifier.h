// Rewrites of a schedule for the logits, which are by far its widest value.
#pragma once

#include "compiler/schedule.h"

namespace propane::compiler {

// A classifier on the host takes a few tokens at a time through logits, loss and gradients, in one
// small buffer.
void chunk_classifier(Schedule& schedule);

// For a classifier on the engine, the host works on its surfaces and copies nothing. The calls are
//   CrossEntropy:      (targets, tiles of logits...) -> (losses, log-sum-exps)
//   CrossEntropyGrad:  (targets, log-sum-exps, tiles of logits...) -> (tiles of gradient...)
void take_loss_in_place(Schedule& schedule);

}  // namespace propane::compiler
