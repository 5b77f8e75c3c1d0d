// Where a session gets the weights that it does not train. It keeps only their working copies.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "graph/parameter.h"

namespace propane::runtime {

// Fills `values` with whole rows of one of a model's frozen(), from `first_row` on; a vector is one
// row. Called only while a session is being made, from one thread. May throw Error.
using ReadFrozen = std::function<void(const graph::Parameter& parameter, int64_t first_row,
                                      std::span<float> values)>;

// The frozen vector, read by offset.
struct FrozenSource {
  const std::vector<graph::Parameter>* parameters = nullptr;  // A model's frozen().
  ReadFrozen read;

  [[nodiscard]] const graph::Parameter& holding(int64_t offset) const;
  // Gives `visit` the matrix at `offset`, a few rows at a time, in memory that it may write over.
  using Visit = std::function<void(int64_t first_row, std::span<float> values)>;
  void scan(int64_t offset, int64_t rows, int64_t cols, const Visit& visit) const;
};

}  // namespace propane::runtime
