#include "train/rows.h"

#include <algorithm>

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

runtime::Batch Rows::draw(const data::Windows& windows, std::optional<uint64_t> seed, int64_t first,
                          int64_t batches, int64_t stride) {
  return fill(windows, batches * batch_size_, [&](int64_t row) {
    return data::draw(windows, seed, first + row / batch_size_ * stride + row % batch_size_);
  });
}

int64_t Rows::batches_at_once(const data::Windows& windows, int64_t batch_size, int64_t accum) {
  constexpr int64_t kMostRows = 64;  // A stop is noticed only between such groups.
  return windows.is_ragged() ? std::clamp<int64_t>(kMostRows / batch_size, 1, accum) : 1;
}

void Rows::describe(const data::Windows& windows, const std::optional<data::Windows>& held_out,
                    std::optional<uint64_t> seed, int64_t rows, compiler::Request& request) {
  constexpr int64_t kSampledRows = 256;
  request.seq = std::max(windows.longest(), held_out ? held_out->longest() : 0);
  check_size(request.rows, request.seq);
  if (!windows.is_ragged()) return;
  compiler::RaggedRows& ragged = request.ragged.emplace();
  ragged.most_targets = std::max(windows.most_targets(), held_out ? held_out->most_targets() : 0);
  Rows reader(rows, request.seq);
  runtime::Packer packer(request.seq, {});
  const int64_t in_all = ceil_div(windows.size(), rows),
                sampled = std::min(in_all, ceil_div(kSampledRows, rows));
  for (int64_t i = 0; i < sampled; ++i) {
    const runtime::Batch batch = reader.draw(windows, seed, i * in_all / sampled * rows);
    const auto lengths = packer.read(batch.tokens, batch.targets);
    ragged.batches.emplace_back(lengths.begin(), lengths.end());
  }
}

std::optional<runtime::Loss> Rows::evaluate(runtime::Session& session, const data::Windows& windows,
                                            int64_t count, const ShouldStop& should_stop, int rank,
                                            int ranks) {
  runtime::Loss loss;
  for (int64_t first = rank * batch_size_; first < count; first += ranks * batch_size_) {
    if (should_stop()) return std::nullopt;
    loss += session.evaluate(fill(windows, std::min(batch_size_, count - first), [&](int64_t row) {
      return data::Draw{windows.spread(first + row, count), 0};
    }));
  }
  return loss;
}

}  // namespace propane::train
