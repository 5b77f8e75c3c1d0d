// The type of a value. The number of tokens is chosen when a graph is compiled, so a kind implies
// the axes that depend on it, and the shape holds only the others.
#pragma once

#include <vector>

#include "base/dtype.h"
#include "base/shape.h"

namespace propane::graph {

enum class Kind {
  kIds,         // [tokens, 1]
  kActivation,  // [tokens, channels]
  kLogits,      // [tokens, words]
  kScores,      // [tokens, key heads, query heads to each, keys]
  kKeyMask,     // [tokens, query heads to each key head, slots]
  kMatrix,      // [outputs, inputs]
  kTokenTable,  // [words, channels]
  kPerChannel,  // [channels] or [taps, channels]
  kTable,       // [rows, columns], which the host writes for each micro-batch.
  kCache,       // [heads, capacity, channels]
};

struct Type {
  Kind kind = Kind::kActivation;
  Shape shape;
  bool gradient = false;  // A gradient carries the loss scale.
  bool scored = false;    // Its rows are only the tokens that have a target.
  // The compiler's last passes choose these two.
  DType dtype = DType::kF32;  // The host holds the value in this type.
  float prescale = 1;         // The engine holds the value multiplied by this factor.

  [[nodiscard]] int64_t channels() const { return shape.cols(); }
  [[nodiscard]] bool has_row_per_token() const {
    return kind == Kind::kIds || kind == Kind::kActivation || kind == Kind::kLogits;
  }
  [[nodiscard]] bool is_like(const Type& other) const {
    return kind == other.kind && shape == other.shape;
  }
};

using Types = std::vector<Type>;

}  // namespace propane::graph
