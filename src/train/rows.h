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

  // Ragged rows share more, and fill micro-batches better, if several batches go together.
  static int64_t batches_at_once(const data::Windows& windows, int64_t batch_size, int64_t accum);
  // Gives `request` the lengths of these rows. Each batch of its sample has `rows` of them.
  static void describe(const data::Windows& windows, const std::optional<data::Windows>& held_out,
                       std::optional<uint64_t> seed, int64_t rows, compiler::Request& request);

  // `seq` is that of the session's request.
  Rows(int64_t batch_size, int64_t seq, int64_t most_batches = 1)
      : batch_size_(batch_size),
        seq_(seq),
        tokens_(most_batches * batch_size * seq),
        targets_(tokens_.size()) {}

  // Returns so many batches of a run's rows, in data::draw's order, which start at `first` and
  // lie `stride` rows apart. They last until the next call.
  runtime::Batch draw(const data::Windows& windows, std::optional<uint64_t> seed, int64_t first,
                      int64_t batches = 1, int64_t stride = 0);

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

  int64_t batch_size_;
  int64_t seq_;
  std::vector<int32_t> tokens_;
  std::vector<int32_t> targets_;
  int64_t tokens_read_ = 0;
};

}  // namespace propane::train
