// The host's part in keeping the engine in range: it multiplies out a schedule's bounds, from the
// weights' norms, the loss weights and the programs' monitors.
#pragma once

#include <span>
#include <vector>

#include "runtime/workspace.h"

namespace propane::runtime {

// It allocates only as it is made.
class RangeWatch {
 public:
  // All of these must outlive it.
  RangeWatch(const compiler::Schedule& schedule, const Workspace& workspace, WeightStore& weights);

  // Call it before a run, once the loss weights are in place.
  void write_scales();
  // Returns the largest share of what is safe that the forward or the backward programs have used.
  // From 1 on, their results cannot be trusted. It is never NaN. Check the forward ones first.
  float check(bool backward);

  // Tells whether the weights still prove in range the matmuls that nothing else guards.
  bool proofs_hold();

 private:
  // Returns the bound for each of so many tokens, until the next call.
  std::span<const float> evaluate(const compiler::Bound& bound, int64_t tokens);

  const compiler::Schedule& schedule_;
  const Workspace& workspace_;
  WeightStore& weights_;
  std::vector<std::vector<float>> monitors_;  // Each watch has a copy of its monitor.
  std::vector<float> product_, factors_, row_;
};

}  // namespace propane::runtime
