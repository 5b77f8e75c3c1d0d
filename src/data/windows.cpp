#include "data/windows.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/rng.h"

namespace propane::data {
namespace {

// This keeps clear of the streams that make weights, which count up from 0.
constexpr uint64_t kFirstStream = uint64_t{1} << 62;

// Permutes [0, count) without a table, by a Feistel network on the next even number of bits,
// applied again until it lands inside (Black and Rogaway's cycle walking, 2002).
uint64_t permute(uint64_t index, uint64_t count, uint64_t key) {
  constexpr int kRounds = 8;
  const int half = (static_cast<int>(std::bit_width(count)) + 1) / 2;
  const uint64_t mask = (uint64_t{1} << half) - 1;
  do {
    for (int round = 0; round < kRounds; ++round) {
      const uint64_t right = index & mask;
      index = right << half | ((index >> half ^ Rng(key + round, right).next()) & mask);
    }
  } while (index >= count);
  return index;
}

}  // namespace

Windows::Windows(Tokens tokens, int64_t seq)
    : tokens_(std::move(tokens)),
      seq_(seq),
      count_(std::max<int64_t>((tokens_.size() - 1) / seq, 1)),
      longest_(seq),
      most_targets_(seq) {
  PROPANE_CHECK(tokens_.size() >= 2, "no window in {} tokens", tokens_.size());
}

Windows::Windows(Tokens tokens, std::vector<bool> is_target, std::vector<Extent> examples,
                 int64_t seq)
    : tokens_(std::move(tokens)),
      seq_(seq),
      is_target_(std::move(is_target)),
      examples_(std::move(examples)),
      count_(std::ssize(examples_)) {
  for (const auto& [first, size] : examples_) {
    const auto begin = is_target_.begin() + first;
    longest_ = std::max(longest_, size - 1);
    most_targets_ = std::max<int64_t>(most_targets_, std::count(begin + 1, begin + size, true));
  }
}

int64_t Windows::token_count() const {
  int64_t count = examples_.empty() ? tokens_.size() : 0;
  for (const Extent& example : examples_) count += example.size;
  return count;
}

int64_t Windows::read(int64_t index, int64_t shift, std::span<int32_t> tokens,
                      std::span<int32_t> targets) const {
  int64_t length = std::min(seq_, tokens_.size() - 1);
  int64_t first = std::min(index * seq_ + shift, tokens_.size() - 1 - length);
  if (!examples_.empty()) {
    first = examples_[index].first;
    length = examples_[index].size - 1;
    PROPANE_CHECK(length > 0 && length <= seq_, "an example of {} tokens", length + 1);
  }
  tokens_.copy(first, tokens.first(length));
  tokens_.copy(first + 1, targets.first(length));
  for (int64_t i = 0; !examples_.empty() && i < length; ++i) {
    if (!is_target_[first + 1 + i]) targets[i] = kNoTarget;
  }
  std::fill(tokens.begin() + length, tokens.end(), 0);
  std::fill(targets.begin() + length, targets.end(), kNoTarget);
  return length;
}

Draw draw(const Windows& windows, std::optional<uint64_t> seed, int64_t row) {
  const int64_t epoch = row / windows.size();
  const int64_t place = row % windows.size();
  if (!seed) return {place, 0};
  Rng rng(*seed, kFirstStream + epoch);
  const auto index = static_cast<int64_t>(permute(place, windows.size(), rng.next()));
  return {index, epoch == 0 ? 0 : static_cast<int64_t>(rng.below(windows.seq()))};
}

}  // namespace propane::data
