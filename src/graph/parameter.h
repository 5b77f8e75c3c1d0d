// A model's tensors. The trained ones lie end to end in one vector, and the frozen ones in another.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/shape.h"

namespace propane::graph {

enum class Role {
  kProjection,     // [outputs, inputs]
  kTokenTable,     // [words, channels]: the embedding, the classifier or both.
  kPositionTable,  // [positions, channels]
  kGain,           // [channels]
  kBias,           // [channels]
  kFilter,         // [taps, channels]
  kAdapterA,       // [rank, inputs]
  kAdapterB,       // [outputs, rank]
  kTokenDeltas,    // [tokens, channels], which are added to some rows of a token table.
};

struct Parameter {
  std::string name;  // It is Hugging Face's: "model.layers.0.mlp.up_proj.weight".
  Shape shape;
  int64_t offset = 0;  // It counts elements.
  bool frozen = false;
  Role role = Role::kProjection;
  // Scaling the parameters that end a branch scales what the branch adds to the residual stream.
  bool ends_branch = false;
  // A few channels of its inputs are large in every token, so rounding errors do not average out.
  bool has_outliers = false;
  // A weight shares its owner, "model.layers.0.mlp.up_proj", with its bias and its adapters.
  std::string module;

  [[nodiscard]] bool decays() const { return role != Role::kGain && role != Role::kBias; }
  [[nodiscard]] int64_t end() const { return offset + shape.elements(); }
};

inline int64_t total_elements(const std::vector<Parameter>& parameters) {
  return parameters.empty() ? 0 : parameters.back().end();
}

// Returns those of `all` that have an element from `begin` up to `end`.
inline std::span<const Parameter> overlapping(std::span<const Parameter> all, int64_t begin,
                                              int64_t end) {
  return {std::ranges::upper_bound(all, begin, {}, &Parameter::end),
          std::ranges::lower_bound(all, end, {}, &Parameter::offset)};
}

}  // namespace propane::graph
