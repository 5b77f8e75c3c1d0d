#include "train/rows.h"

#include "base/refusal.h"
#include "graph/ops.h"

namespace propane::train {

static_assert(data::kNoTarget == graph::kNoTarget);

void Rows::check_size(int64_t capacity, int64_t seq) {
  constexpr int64_t kMaxTokens = 1 << 24;
  if (capacity * seq <= kMaxTokens) return;
  throw Refusal(fmt::format("{} rows of {} tokens are more than the {} of one batch", capacity, seq,
                            kMaxTokens),
                {advise("lower it (in training,", Setting::kAccumulation, "makes up for that)")},
                Remedy{Setting::kBatchSize});
}

template <class Pick>
runtime::Batch Rows::fill(const data::Windows& windows, int64_t rows, const Pick& pick) {
  const std::span<int32_t> tokens = std::span(tokens_).first(rows * seq_);
  const std::span<int32_t> targets = std::span(targets_).first(rows * seq_);
  for (int64_t row = 0; row < rows; ++row) {
    const data::Draw window = pick(row);
    tokens_read_ += windows.read(window.index, window.shift, tokens.subspan(row * seq_, seq_),
                                 targets.subspan(row * seq_, seq_));
  }
  return {tokens, targets};
}

runtime::Batch Rows::draw(const data::Windows& windows, std::optional<uint64_t> seed,
                          int64_t first) {
  return fill(windows, capacity_,
              [&](int64_t row) { return data::draw(windows, seed, first + row); });
}

std::optional<runtime::Loss> Rows::evaluate(runtime::Session& session, const data::Windows& windows,
                                            int64_t count, const ShouldStop& should_stop, int rank,
                                            int ranks) {
  runtime::Loss loss;
  for (int64_t first = rank * capacity_; first < count; first += ranks * capacity_) {
    if (should_stop()) return std::nullopt;
    loss += session.evaluate(fill(windows, std::min(capacity_, count - first), [&](int64_t row) {
      return data::Draw{windows.spread(first + row, count), 0};
    }));
  }
  return loss;
}

}  // namespace propane::train
