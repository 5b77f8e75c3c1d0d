// Rows of uneven length, as the planner and the packer see them.
#pragma once

#include <cstdint>
#include <vector>

namespace propane::compiler {

// The rows of a batch are sorted by their tokens, so that a row shares the most with its neighbour.
struct RowLength {
  int64_t tokens = 0, targets = 0;
  // So many of each are in the beginning that the row has in common with the row before it.
  int64_t shared_tokens = 0, shared_targets = 0;
};

struct RaggedRows {
  int64_t most_targets = 0;                     // No row of the data has more.
  std::vector<std::vector<RowLength>> batches;  // These are a sample.
};

}  // namespace propane::compiler
