// The angles of rotary position embeddings.
#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

namespace propane::graph {

// How a model stretches its rotary positions over a longer context than it was first trained on.
// Each frequency is divided by `factor`. With `original_positions`, only one that turns fewer than
// `low_turns` times in that many positions is; one that turns more than `high_turns` times is kept,
// and those between are blended.
struct RopeScaling {
  // Llama 3's blend is linear in the number of turns, and YaRN's in the index of the frequency.
  enum class Blend { kLlama3, kYarn };

  double factor = 1;
  int64_t original_positions = 0;
  double low_turns = 1;
  double high_turns = 4;
  Blend blend = Blend::kLlama3;
  bool truncate = true;  // YaRN's blend starts and ends at whole indices.
  // YaRN multiplies queries and keys by this. The Rope op does not, so the model must.
  double attention_factor = 1;

  // YaRN with the paper's values for all else.
  static RopeScaling yarn(double factor, int64_t original_positions) {
    return {factor, original_positions, 1, 32, Blend::kYarn, true, yarn_gain(factor, 1)};
  }
  static double yarn_gain(double factor, double mscale) {
    return factor <= 1 ? 1 : 0.1 * mscale * std::log(factor) + 1;
  }

  bool operator==(const RopeScaling&) const = default;
};

// Radians a position, for each of the head_dim / 2 pairs of channels.
std::vector<float> rope_frequencies(int64_t head_dim, double base, const RopeScaling& scaling);

}  // namespace propane::graph
