// Carries windows of the data to a session, one batch at a time.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "data/windows.h"
#include "runtime/session.h"

namespace propane::train {

// It is asked between batches.
using ShouldStop = std::function<bool()>;

inline bool never_stop() { return false; }

class Rows {
 public:
  // Throws Error if that many tokens are too many to hold at once.
  static void check_size(int64_t capacity, int64_t seq);

  Rows(int64_t capacity, int64_t seq)
      : capacity_(capacity), seq_(seq), tokens_(capacity * seq), targets_(capacity * seq) {}

  // Returns a run's rows from `first` on, in data::draw's order. They last until the next call.
  runtime::Batch draw(const data::Windows& windows, std::optional<uint64_t> seed, int64_t first);

  // Returns the loss over `count` windows, evenly spread, or over one rank's share of their
  // batches. Returns nothing if it was stopped.
  std::optional<runtime::Loss> evaluate(runtime::Session& session, const data::Windows& windows,
                                        int64_t count, const ShouldStop& should_stop, int rank = 0,
                                        int ranks = 1);

  // Counts the tokens read so far, without padding.
  [[nodiscard]] int64_t tokens_read() const { return tokens_read_; }

 private:
  template <class Pick>
  runtime::Batch fill(const data::Windows& windows, int64_t rows, const Pick& pick);

  int64_t capacity_;
  int64_t seq_;
  std::vector<int32_t> tokens_;
  std::vector<int32_t> targets_;
  int64_t tokens_read_ = 0;
};

}  // namespace propane::train
