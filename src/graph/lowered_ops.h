// The ops that only the compiler's passes make. No model is written in them, and they have no
// gradients.
#pragma once

#include "graph/ops.h"

namespace propane::graph {

// These are the parts of Attention and AttentionGrad, for a device that has neither.

// (a like q, b like k) -> factor * a b', within each head and row.
struct Scores {
  static constexpr Traits kTraits{"scores", Category::kAttention, kEngineOnly | kRescales};
  int64_t head_dim = 0;
  float factor = 1;
  [[nodiscard]] Types types(const Types& in) const;
  [[nodiscard]] std::string attributes() const;
  [[nodiscard]] static int64_t multiplies(const Types& in, int64_t seq);
};

// (scores) -> a softmax over the keys that the mask shows, and zero for the others.
struct Softmax {
  static constexpr Traits kTraits{"softmax", Category::kSoftmax, kPlain};
  int64_t group = 1;  // Query heads to each key head.
  Mask mask;
  [[nodiscard]] Types types(const Types& in) const;
  [[nodiscard]] std::string attributes() const { return mask.str(); }
  auto operator<=>(const Softmax&) const = default;
};

// (p, dp) -> d scores.
struct SoftmaxGrad {
  static constexpr Traits kTraits{"softmax_grad", Category::kSoftmax, kPlain};
  [[nodiscard]] static Types types(const Types& in);
};

// (scores p, b like k) -> factor * p b, which is like q.
struct MixKeys {
  static constexpr Traits kTraits{"mix_keys", Category::kAttention, kEngineOnly | kRescales};
  float factor = 1;
  [[nodiscard]] static Types types(const Types& in);
  [[nodiscard]] std::string attributes() const;
  [[nodiscard]] static int64_t multiplies(const Types& in, int64_t seq);
};

// (scores p, a like q) -> factor * p' a, which is like k.
struct MixQueries {
  static constexpr Traits kTraits{"mix_queries", Category::kAttention, kEngineOnly | kRescales};
  float factor = 1;
  [[nodiscard]] static Types types(const Types& in);
  [[nodiscard]] std::string attributes() const;
  [[nodiscard]] static int64_t multiplies(const Types& in, int64_t seq);
};

// On an engine, the forward pass hands these factors to the backward pass.

// (x) -> the root mean square of each group of `width` channels.
struct Rms {
  static constexpr Traits kTraits{"rms", Category::kNormOrSum, kEngineOnly | kRescales};
  float epsilon = 0;
  int64_t width = 0;
  [[nodiscard]] Types types(const Types& in) const;
  [[nodiscard]] std::string attributes() const;
};

// (gate, up) -> (SwiGlu's result, its slope along the gate beside its slope along up).
struct SwiGluSlopes {
  static constexpr Traits kTraits{"swiglu_slopes", Category::kPointwise, kEngineOnly | kRescales};
  [[nodiscard]] static Types types(const Types& in);
};

// (slopes, dy) -> dy times each half of the slopes.
struct ApplySlopes {
  static constexpr Traits kTraits{"apply_slopes", Category::kPointwise, kEngineOnly | kRescales};
  [[nodiscard]] static Types types(const Types& in);
};

// (dy, x) -> (dw with each row divided by a factor, those factors).
struct RowScaledWeightGrad {
  static constexpr Traits kTraits{"row_scaled_weight_grad", Category::kWeightGradient,
                                  kEngineOnly | kRescales};
  [[nodiscard]] static Types types(const Types& in);
  [[nodiscard]] static int64_t multiplies(const Types& in, int64_t seq) {
    return LinearWeightGrad::multiplies(in, seq);
  }
};

// With these two, the host keeps an engine's projection in range.

// (x) -> (each token at a length of 1, the lengths that they had).
struct UnitTokens {
  static constexpr Traits kTraits{"unit_tokens", Category::kHostScaling, kWideResult};
  [[nodiscard]] static Types types(const Types& in);
};

// (x, a factor for each token) -> their product.
struct ScaleTokens {
  static constexpr Traits kTraits{"scale_tokens", Category::kHostScaling, kWideResult};
  [[nodiscard]] static Types types(const Types& in);
};

// With these, each row continues a sequence whose earlier tokens are in the graph's caches. Its
// place there is given at run time, and `cache` is an index into Graph::caches.

// (q, k, v): adds k and v to the cache, and attends to it.
struct CachedAttention {
  static constexpr Traits kTraits{"cached_attention", Category::kState, kSideEffect};
  Attention of;
  int cache = 0;
  [[nodiscard]] Types types(const Types& in) const { return of.types(in); }
  [[nodiscard]] std::string attributes() const;
};

// (x): adds x to the cache, whose heads share its channels evenly.
struct CacheAppend {
  static constexpr Traits kTraits{"cache_append", Category::kState, kSideEffect};
  int cache = 0;
  [[nodiscard]] static Types types(const Types& in);
  [[nodiscard]] std::string attributes() const;
};

// (ids) -> for each row in turn, the slots of a cache of one head just before its first token.
struct CacheHistory {
  static constexpr Traits kTraits{"cache_history", Category::kState, kWideResult};
  int cache = 0;
  Shape shape;
  [[nodiscard]] Types types(const Types& in) const;
  [[nodiscard]] std::string attributes() const;
};

// The rest are for a device that neither knows the position nor can write to its inputs.

// The cache itself.
struct Cache {
  static constexpr Traits kTraits{"cache", Category::kSource, kPlain};
  int cache = 0;
  Shape shape;
  [[nodiscard]] Types types(const Types& in) const;
  [[nodiscard]] std::string attributes() const;
};

// (ids) -> what to add to the scores of a cache's slots, to hide those that are free or outside the
// window. If `group` is 0, one row serves every query.
struct CacheMask {
  static constexpr Traits kTraits{"cache_mask", Category::kIndexing, kWideResult};
  int64_t capacity = 0;
  int64_t group = 1;
  Mask mask;
  [[nodiscard]] Types types(const Types& in) const;
  [[nodiscard]] std::string attributes() const { return mask.str(); }
};

// (q, k, v, cache, cache mask) -> (attention to the cache and to k and v, k beside v).
struct AttentionBesideCache {
  static constexpr Traits kTraits{"attention_beside_cache", Category::kAttention, kEngineOnly};
  Attention of;
  [[nodiscard]] Types types(const Types& in) const;
  [[nodiscard]] std::string attributes() const { return of.attributes(); }
  [[nodiscard]] static int64_t multiplies(const Types& in, int64_t seq);
};

// (ids) -> each token's factors for a head's own channels, then for those that they turn with.
struct RopeFactors {
  static constexpr Traits kTraits{"rope_factors", Category::kIndexing, kWideResult};
  Rope rope;
  [[nodiscard]] Types types(const Types& in) const;
  [[nodiscard]] std::string attributes() const { return rope.attributes(); }
};

// (x, factors): Rope, with its factors given.
struct Rotate {
  static constexpr Traits kTraits{"rotate", Category::kPointwise, kEngineOnly | kCheap};
  bool inverse = false;
  [[nodiscard]] static Types types(const Types& in);
  [[nodiscard]] std::string attributes() const { return inverse ? "inverse" : "forward"; }
};

// (ids) -> for each token and tap of a convolution, 1 if the tap stays within the row, or else 0.
struct TapGates {
  static constexpr Traits kTraits{"tap_gates", Category::kIndexing, kWideResult};
  int64_t taps = 0;
  [[nodiscard]] Types types(const Types& in) const;
  [[nodiscard]] std::string attributes() const { return std::to_string(taps); }
};

}  // namespace propane::graph
