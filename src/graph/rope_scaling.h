// How a model stretches its rotary positions over a longer context than it was first trained on.
#pragma once

#include <cstdint>

namespace propane::graph {

// Each frequency is divided by `factor`. With `original_positions`, as in Llama 3, only one that
// turns fewer than `low_turns` times in that many positions is; one that turns more than
// `high_turns` times is kept, and those between are blended.
struct RopeScaling {
  double factor = 1;
  int64_t original_positions = 0;
  double low_turns = 1;
  double high_turns = 4;

  bool operator==(const RopeScaling&) const = default;
};

}  // namespace propane::graph
