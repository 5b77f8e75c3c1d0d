#include "data/example_set.h"

#include <algorithm>

#include "base/rng.h"
#include "data/example_files.h"

namespace propane::data {

void ExampleSet::add(const Example& example) {
  if (!has_target(example)) return;
  examples_.push_back({std::ssize(ids_), std::ssize(example.ids)});
  ids_.insert(ids_.end(), example.ids.begin(), example.ids.end());
  is_target_.insert(is_target_.end(), example.is_target.begin(), example.is_target.end());
  int64_t& longest = example.goes_on ? longest_document_ : longest_whole_;
  longest = std::max<int64_t>(longest, std::ssize(example.ids) - 1);
}

const Tokens& ExampleSet::finish() { return tokens_ = Tokens(std::move(ids_)); }

int64_t ExampleSet::fitting_seq(int64_t document_seq) const {
  return std::max(longest_whole_, std::min(longest_document_, document_seq));
}

Windows ExampleSet::windows(int64_t seq, const std::vector<bool>& marks, bool wanted) const {
  std::vector<Extent> windows;
  for (size_t i = 0; i < examples_.size(); ++i) {
    const auto [first, size] = examples_[i];
    // A window's last token is only a target, so the next window starts with it.
    for (int64_t at = 0; marks[i] == wanted && at + 1 < size; at += seq) {
      windows.push_back({first + at, std::min(size - at, seq + 1)});
    }
  }
  return {tokens_, is_target_, std::move(windows), seq};
}

std::vector<bool> spread_evenly(int64_t count, int64_t held) {
  std::vector<bool> marks(count);
  Rng rng(0);
  for (int64_t i = 0; i < held; ++i) {
    const int64_t begin = i * count / held, end = (i + 1) * count / held;
    marks[begin + rng.below(end - begin)] = true;
  }
  return marks;
}

}  // namespace propane::data
