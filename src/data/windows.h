// Rows for a model, cut from a run of tokens: evenly, or where a table says.
#pragma once

#include <optional>
#include <vector>

#include "data/tokens.h"

namespace propane::data {

inline constexpr int32_t kNoTarget = -1;

// Says where one example lies among the tokens of all examples.
struct Extent {
  int64_t first = 0;
  int64_t size = 0;
};

// Window i is tokens i * seq to i * seq + seq, inclusive; a last partial one is left out. Fewer
// tokens than that, but at least two, make one padded window.
class Windows {
 public:
  Windows(Tokens tokens, int64_t seq);
  // Each example is a window, padded. None may have more than seq + 1 tokens, or fewer than two.
  Windows(Tokens tokens, std::vector<bool> is_target, std::vector<Extent> examples, int64_t seq);

  [[nodiscard]] int64_t size() const { return count_; }
  [[nodiscard]] int64_t seq() const { return seq_; }
  [[nodiscard]] int64_t token_count() const;
  [[nodiscard]] bool is_ragged() const { return !examples_.empty(); }
  // No window has more tokens to read, or more targets.
  [[nodiscard]] int64_t longest() const { return longest_; }
  [[nodiscard]] int64_t most_targets() const { return most_targets_; }
  [[nodiscard]] int64_t mean_length() const { return is_ragged() ? token_count() / count_ : seq_; }
  // Returns the index of number `i` among `count` windows that are evenly spread over all.
  [[nodiscard]] int64_t spread(int64_t i, int64_t count) const {
    const double stride = static_cast<double>(count_) / static_cast<double>(count);
    return static_cast<int64_t>(static_cast<double>(i) * stride);
  }
  // Fills one row of each, and returns how many of its tokens are not padding. `shift` moves the
  // window to the right, as far as the tokens go; an example stays where it is.
  int64_t read(int64_t index, int64_t shift, std::span<int32_t> tokens,
               std::span<int32_t> targets) const;

 private:
  Tokens tokens_;
  int64_t seq_;
  std::vector<bool> is_target_;
  std::vector<Extent> examples_;  // It is empty for even windows.
  int64_t count_;
  int64_t longest_ = 0, most_targets_ = 0;
};

struct Draw {
  int64_t index;
  int64_t shift;

  bool operator==(const Draw&) const = default;
};

// Returns the window for a run's row number `row`. Every epoch takes each window once: in order
// without a seed, and otherwise in an order of its own, with new cuts from the second epoch on.
// Checkpoints rely on this being a pure function that never changes.
Draw draw(const Windows& windows, std::optional<uint64_t> seed, int64_t row);

}  // namespace propane::data
