// Rows for a model, cut from a run of tokens.
#pragma once

#include <optional>

#include "text/tokens.h"

namespace propane::text {

inline constexpr int32_t kNoTarget = -1;

// Window i is tokens i * seq to i * seq + seq, inclusive; a last partial one is left out. Fewer
// tokens than that, but at least two, make one padded window.
class Windows {
 public:
  Windows(Tokens tokens, int64_t seq);

  [[nodiscard]] int64_t size() const { return std::max<int64_t>((tokens_.size() - 1) / seq_, 1); }
  [[nodiscard]] int64_t seq() const { return seq_; }
  // Fills one row of each. `shift` moves the window to the right, as far as the tokens go.
  void read(int64_t index, int64_t shift, std::span<int32_t> tokens,
            std::span<int32_t> targets) const;

 private:
  Tokens tokens_;
  int64_t seq_;
};

struct Draw {
  int64_t index;
  int64_t shift;

  bool operator==(const Draw&) const = default;
};

// The window for a run's row number `row`. Every epoch takes each window once: in order without a
// seed, and otherwise in an order of its own, with new cuts from the second epoch on. Checkpoints
// rely on this being a pure function that never changes.
Draw draw(const Windows& windows, std::optional<uint64_t> seed, int64_t row);

}  // namespace propane::text
