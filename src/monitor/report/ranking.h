// Which run is best. A loss is for one token, and so compares only between runs of one tokenizer.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "monitor/run_reader.h"

namespace propane::monitor {

struct Ranking {
  enum class Unit {
    kLoss,
    kBitsPerByte,  // The tokenizers differ.
    kNone,         // They may differ, and some run has no record of its bytes a token.
  };
  Unit unit = Unit::kLoss;
  // Holds each run's lowest validation loss in `unit`. Lower is better.
  std::vector<std::optional<double>> scores;

  // A run with no rival is not the best.
  [[nodiscard]] bool is_best(size_t run) const;
};

Ranking rank_runs(std::span<const RunView> runs);

}  // namespace propane::monitor
