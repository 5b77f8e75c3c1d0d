// The examples of a data set, held compactly, and the windows that they make.
#pragma once

#include <vector>

#include "data/example.h"
#include "data/windows.h"

namespace propane::data {

class ExampleSet {
 public:
  // Leaves out an example that has no target.
  void add(const Example& example);
  // Call this once, after the last add().
  const Tokens& finish();

  [[nodiscard]] int64_t size() const { return std::ssize(examples_); }
  // Returns the shortest length that fits each prompt's whole reply, and enough of a document.
  [[nodiscard]] int64_t fitting_seq(int64_t document_seq) const;
  // Returns the windows of the examples whose mark is `wanted`. A long example takes several.
  [[nodiscard]] Windows windows(int64_t seq, const std::vector<bool>& marks, bool wanted) const;
  [[nodiscard]] Windows windows(int64_t seq) const {
    return windows(seq, std::vector<bool>(examples_.size()), false);
  }

 private:
  std::vector<int32_t> ids_;
  Tokens tokens_;
  std::vector<bool> is_target_;
  std::vector<Extent> examples_;
  int64_t longest_whole_ = 0;
  int64_t longest_document_ = 0;
};

// Marks `held` of `count` rows: one from each of as many equal stretches, at a place that varies,
// so that neither sorted nor alternating classes lose one of their number. Checkpoints rely on
// this being a pure function that never changes.
std::vector<bool> spread_evenly(int64_t count, int64_t held);

}  // namespace propane::data
