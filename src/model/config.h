// The sizes and options of a model, as `config.json` gives them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "graph/rope.h"

namespace propane::model {

// A file may claim sizes up to these. They are far above any published model's, and low enough that
// no count of elements or bytes overflows.
inline constexpr int64_t kMaxWidth = 1 << 18;
inline constexpr int64_t kMaxVocabulary = 1 << 22;
inline constexpr int64_t kMaxLayers = 1 << 10;
inline constexpr int64_t kMaxHeads = 1 << 10;
inline constexpr int64_t kMaxHeadDim = 1 << 12;
inline constexpr int64_t kMaxPositions = 1 << 30;

enum class Architecture { kLlama, kQwen2, kQwen3, kGpt2, kMistral, kGemma3, kLfm2 };

// Says what gates the feed-forward network of Llama, Mistral and Qwen.
enum class Activation { kSilu, kGelu, kTanhGelu, kReluSquared };

// Says how a layer mixes tokens.
enum class LayerType { kFull, kSliding, kConv };

// They do not change what the model computes, but other tools need them back.
struct SpecialTokens {
  std::optional<int64_t> bos;
  std::vector<int64_t> eos;
  std::optional<int64_t> pad;

  bool operator==(const SpecialTokens&) const = default;
};

struct Config {
  Architecture architecture = Architecture::kLlama;
  int64_t vocab_size = 0;
  int64_t dim = 0;
  int64_t hidden = 0;  // This is the width of the feed-forward network.
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t max_positions = 2048;
  float norm_epsilon = 1e-5F;
  double rope_base = 10000;
  bool tied = true;  // The classifier is the embedding table.
  float init_std = 0.02F;
  // A layer adds residual_scale * f(x). No config.json holds it: saving folds it into the weights.
  float residual_scale = 1;
  SpecialTokens special_tokens;
  // GPT-2 reads none of these: it has every bias, and learned positions up to max_positions.
  graph::RopeScaling rope_scaling;
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  Activation activation = Activation::kSilu;
  std::vector<LayerType> layer_types;  // It is empty if every layer has full attention.
  int64_t window = 0;            // In a sliding layer, a query sees so many keys, with its own.
  double sliding_rope_base = 0;  // Unless it is 0, sliding layers have this base and no scaling.
  int64_t query_scalar = 0;      // Unless it is 0, scores are divided by its root, not head_dim's.
  int64_t conv_taps = 3;
  bool conv_bias = false;  // It is on a convolution layer's filter and on both its projections.
  // Holds the other fields of the source config.json, as JSON text by name. A save keeps them.
  std::map<std::string, std::string> other_fields;

  [[nodiscard]] LayerType layer_type(int64_t layer) const {
    return layer_types.empty() ? LayerType::kFull : layer_types.at(layer);
  }
  [[nodiscard]] int64_t layers_of(LayerType type) const {
    if (layer_types.empty()) return type == LayerType::kFull ? layers : 0;
    return std::ranges::count(layer_types, type);
  }
  bool operator==(const Config&) const = default;
};

}  // namespace propane::model
