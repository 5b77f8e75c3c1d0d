#include "runtime/packing.h"

#include <algorithm>

namespace propane::runtime {
namespace {

using compiler::RowLength;

int64_t count_targets(std::span<const int32_t> targets) {
  return std::ssize(targets) - std::ranges::count(targets, graph::kNoTarget);
}

int64_t common_length(std::span<const int32_t> a, std::span<const int32_t> b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

}  // namespace

int64_t FirstFit::assign(std::span<const RowLength> rows, compiler::MicroBatch shape) {
  loads_.clear();
  loads_.reserve(rows.size());
  homes_.clear();
  for (const RowLength& row : rows) {
    // Two sorted rows share the least that any neighbours between them do.
    for (RowLength& load : loads_) {
      load.shared_tokens = std::min(load.shared_tokens, shape.shares ? row.shared_tokens : 0);
      load.shared_targets = std::min(load.shared_targets, shape.shares ? row.shared_targets : 0);
    }
    const auto with_row = [&](const RowLength& load) {
      return RowLength{load.tokens + row.tokens - load.shared_tokens,
                       load.targets + row.targets - load.shared_targets, row.tokens, row.targets};
    };
    auto home = std::ranges::find_if(loads_, [&](const RowLength& load) {
      return with_row(load).tokens <= shape.tokens() && with_row(load).targets <= shape.scored;
    });
    if (home == loads_.end()) home = loads_.emplace(home);
    *home = with_row(*home);
    homes_.push_back(home - loads_.begin());
  }
  return std::ssize(loads_);
}

Packer::Packer(int64_t seq, compiler::MicroBatch shape) : seq_(seq), shape_(shape), path_(seq) {
  for (std::vector<int32_t>* each : {&tokens_, &positions_}) each->reserve(shape.tokens());
  for (std::vector<int32_t>* each : {&scored_, &targets_}) each->reserve(shape.scored);
  counts_.reserve(shape.scored);
}

Packer::Shared Packer::compare(const Row& a, const Row& b) {
  const int64_t tokens = common_length(a.tokens, b.tokens);
  return {tokens, std::min(tokens, common_length(a.targets, b.targets))};
}

std::span<const RowLength> Packer::read(std::span<const int32_t> tokens,
                                        std::span<const int32_t> targets) {
  rows_.clear();
  entries_.resize(tokens.size());
  for (int64_t offset = 0; offset < std::ssize(tokens); offset += seq_) {
    int64_t length = seq_;
    while (length > 1 && targets[offset + length - 1] == graph::kNoTarget) --length;
    rows_.push_back({tokens.subspan(offset, length), targets.subspan(offset, length), offset});
  }
  std::ranges::sort(rows_, [](const Row& a, const Row& b) {
    if (std::ranges::equal(a.tokens, b.tokens)) return a.offset < b.offset;
    return std::ranges::lexicographical_compare(a.tokens, b.tokens);
  });
  lengths_.clear();
  for (size_t i = 0; i < rows_.size(); ++i) {
    const Row& row = rows_[i];
    const Shared shared = i > 0 ? compare(rows_[i - 1], row) : Shared{};
    lengths_.push_back({std::ssize(row.tokens), count_targets(row.targets), shared.tokens,
                        count_targets(row.targets.first(shared.pairs))});
  }
  return lengths_;
}

void Packer::fill(int64_t micro_batch, Feed& feed) {
  for (std::vector<int32_t>* each : {&tokens_, &positions_, &scored_, &targets_}) each->clear();
  counts_.clear();
  const Row* before = nullptr;
  for (size_t i = 0; i < rows_.size(); ++i) {
    if (fit_.micro_batch_of(i) != micro_batch) continue;
    const Row& row = rows_[i];
    const Shared shared = before != nullptr && shape_.shares ? compare(*before, row) : Shared{};
    for (int32_t at = 0; at < std::ssize(row.tokens); ++at) {
      if (at >= shared.tokens) {
        path_[at] = static_cast<int32_t>(tokens_.size());
        tokens_.push_back(row.tokens[at]);
        positions_.push_back(at);
      }
      if (row.targets[at] == graph::kNoTarget) continue;
      int32_t& entry = entries_[row.offset + at];
      if (at < shared.pairs) {
        entry = entries_[before->offset + at];
        ++counts_[entry];
        continue;
      }
      entry = static_cast<int32_t>(scored_.size());
      scored_.push_back(path_[at]);
      targets_.push_back(row.targets[at]);
      counts_.push_back(1);
    }
    before = &row;
  }
  feed.tokens = tokens_;
  feed.seq = std::ssize(tokens_);
  feed.positions = positions_;
  feed.scored = scored_;
  feed.targets = targets_;
  feed.counts = counts_;
}

void Packer::spread(int64_t micro_batch, std::span<const float> scored,
                    std::span<float> losses) const {
  for (size_t i = 0; i < rows_.size(); ++i) {
    if (fit_.micro_batch_of(i) != micro_batch) continue;
    const Row& row = rows_[i];
    for (int64_t at = 0; at < seq_; ++at) {
      const bool has_loss = at < std::ssize(row.targets) && row.targets[at] != graph::kNoTarget;
      losses[row.offset + at] = has_loss ? scored[entries_[row.offset + at]] : 0;
    }
  }
}

}  // namespace propane::runtime
