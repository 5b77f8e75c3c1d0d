// Low-rank adaptation (Hu et al., 2021): a frozen projection w becomes w + alpha / rank * b a.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace propane::model {

inline constexpr const char* kTokenDeltas = "token_deltas";

struct Lora {
  int64_t rank = 0;  // 0 freezes the model and adds nothing.
  double alpha = 0;
  // Of projection_names(). A projection "<module>.weight" gains "<module>.lora_A.weight", which is
  // [rank, inputs], and "<module>.lora_B.weight", which is [outputs, rank].
  std::vector<std::string> targets;
  // Tokens whose rows of the embedding and of the classifier are trained too. Such a table
  // "<module>.weight" gains "<module>.token_deltas", which is [tokens, dim] and adds to those rows.
  std::vector<int32_t> tokens;

  [[nodiscard]] float scale() const {
    return static_cast<float>(alpha / static_cast<double>(rank));
  }
  bool operator==(const Lora&) const = default;
};

}  // namespace propane::model
