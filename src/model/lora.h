// Low-rank adaptation (Hu et al., 2021): a frozen projection w becomes w + alpha / rank * b a.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace propane::model {

struct Lora {
  int64_t rank = 0;  // A rank of 0 freezes the model and adds nothing.
  double alpha = 0;
  // They are among Family::projections. Each gains "lora_A.weight" and "lora_B.weight".
  std::vector<std::string> targets;
  // These tokens' rows of the embedding and of the classifier are trained too, as "token_deltas".
  std::vector<int32_t> tokens;
  double dropout = 0;  // It is no part of the model: a training step asks the compiler for it.

  [[nodiscard]] float scale() const {
    return static_cast<float>(alpha / static_cast<double>(rank));
  }
  bool operator==(const Lora&) const = default;
};

}  // namespace propane::model
