// The ops of the IR. Each has a shape rule, and a forward op has a gradient that is more graph.
// Activations are [kTokens, channels]; nothing here knows of layout, precision or device.
#pragma once

#include <cstdint>
#include <string_view>
#include <variant>
#include <vector>

#include "base/shape.h"
#include "graph/rope_scaling.h"

namespace propane::graph {

// The length of a pass, rows times sequence, which is chosen when a graph is compiled.
inline constexpr int64_t kTokens = -1;
// The length of a sequence, as the last axis of attention's scores.
inline constexpr int64_t kKeys = -2;
// A target that takes no loss.
inline constexpr int32_t kNoTarget = -1;

struct Value;
using Values = std::vector<Value>;
using Shapes = std::vector<Shape>;

// What flows into a graph.
struct Input {
  static constexpr std::string_view kName = "input";
  enum class Kind { kTokenIds, kTargetIds, kActivation, kCache };
  Kind kind = Kind::kActivation;
  int64_t channels = 1;
  // Of a cache, which is [key heads then value heads, capacity, channels].
  int layer = 0;
  int64_t heads = 0;
  int64_t capacity = 0;
  [[nodiscard]] Shapes shapes(const Shapes& in) const;
};

// A stretch of the parameter vector: one parameter, several stacked, or some rows of one.
struct Weight {
  static constexpr std::string_view kName = "weight";
  int64_t offset = 0;
  Shape shape;
  bool frozen = false;
  [[nodiscard]] Shapes shapes(const Shapes& in) const;
};

// (ids) -> each token's position, as ids below `count`. Only padding lies beyond.
struct Positions {
  static constexpr std::string_view kName = "positions";
  int64_t count = 0;
  [[nodiscard]] static Shapes shapes(const Shapes& in);
};

// (ids) -> each id's place in `ids`, or -1 if it has none.
struct FindIds {
  static constexpr std::string_view kName = "find_ids";
  std::vector<int32_t> ids;
  [[nodiscard]] static Shapes shapes(const Shapes& in);
};

// (table [vocabulary, c], ids) -> the table's rows. An id of -1 gives zeros.
struct Embedding {
  static constexpr std::string_view kName = "embedding";
  [[nodiscard]] static Shapes shapes(const Shapes& in);
  [[nodiscard]] static Values gradient(const Values& in, const Values& out, const Values& d_out);
};

// (x [t, k], w [n, k]) -> x w'.
struct Linear {
  static constexpr std::string_view kName = "linear";
  [[nodiscard]] static Shapes shapes(const Shapes& in);
  [[nodiscard]] static Values gradient(const Values& in, const Values& out, const Values& d_out);
};

// (x, gain). A gain narrower than x norms each group of that many channels, such as a head.
struct RmsNorm {
  static constexpr std::string_view kName = "rms_norm";
  float epsilon = 0;
  [[nodiscard]] static Shapes shapes(const Shapes& in);
  [[nodiscard]] Values gradient(const Values& in, const Values& out, const Values& d_out) const;
};

// Turns channel i of each head with channel i + head_dim / 2, by an angle that grows with position.
struct Rope {
  static constexpr std::string_view kName = "rope";
  int64_t head_dim = 0;
  double base = 0;
  bool inverse = false;
  RopeScaling scaling;
  // Radians a position, for each of the head_dim / 2 pairs.
  [[nodiscard]] std::vector<float> frequencies() const;
  [[nodiscard]] Shapes shapes(const Shapes& in) const;
  [[nodiscard]] Values gradient(const Values& in, const Values& out, const Values& d_out) const;
};

// (q, k, v), causal. Consecutive query heads share a head of k and v.
struct Attention {
  static constexpr std::string_view kName = "attention";
  int64_t head_dim = 0;
  [[nodiscard]] Shapes shapes(const Shapes& in) const;
  [[nodiscard]] Values gradient(const Values& in, const Values& out, const Values& d_out) const;
};

// (gate, up) -> silu(gate) * up.
struct SwiGlu {
  static constexpr std::string_view kName = "swiglu";
  [[nodiscard]] static Shapes shapes(const Shapes& in);
  [[nodiscard]] static Values gradient(const Values& in, const Values& out, const Values& d_out);
};

// In its tanh form.
struct Gelu {
  static constexpr std::string_view kName = "gelu";
  [[nodiscard]] static Shapes shapes(const Shapes& in);
  [[nodiscard]] static Values gradient(const Values& in, const Values& out, const Values& d_out);
};

// Subtracts each token's mean. With RmsNorm and Bias, it makes a layer norm.
struct Center {
  static constexpr std::string_view kName = "center";
  [[nodiscard]] static Shapes shapes(const Shapes& in);
  [[nodiscard]] static Values gradient(const Values& in, const Values& out, const Values& d_out);
};

// (x, b [channels]) -> x + b.
struct Bias {
  static constexpr std::string_view kName = "bias";
  [[nodiscard]] static Shapes shapes(const Shapes& in);
  [[nodiscard]] static Values gradient(const Values& in, const Values& out, const Values& d_out);
};

struct Add {
  static constexpr std::string_view kName = "add";
  [[nodiscard]] static Shapes shapes(const Shapes& in);
  [[nodiscard]] static Values gradient(const Values& in, const Values& out, const Values& d_out);
};

struct Scale {
  static constexpr std::string_view kName = "scale";
  float factor = 1;
  [[nodiscard]] static Shapes shapes(const Shapes& in);
  [[nodiscard]] Values gradient(const Values& in, const Values& out, const Values& d_out) const;
};

// Along the channels.
struct Split {
  static constexpr std::string_view kName = "split";
  std::vector<int64_t> widths;
  [[nodiscard]] Shapes shapes(const Shapes& in) const;
  [[nodiscard]] static Values gradient(const Values& in, const Values& out, const Values& d_out);
};

struct Concat {
  static constexpr std::string_view kName = "concat";
  [[nodiscard]] static Shapes shapes(const Shapes& in);
  [[nodiscard]] static Values gradient(const Values& in, const Values& out, const Values& d_out);
};

// (x, y) -> x, with channel i of y added to its channel channels[i]. Nothing else may read x.
struct AddChannels {
  static constexpr std::string_view kName = "add_channels";
  std::vector<int32_t> channels;
  [[nodiscard]] Shapes shapes(const Shapes& in) const;
  [[nodiscard]] Values gradient(const Values& in, const Values& out, const Values& d_out) const;
};

// (logits, targets) -> (each token's loss, each token's log-sum-exp). Backpropagation starts here.
struct CrossEntropy {
  static constexpr std::string_view kName = "cross_entropy";
  [[nodiscard]] static Shapes shapes(const Shapes& in);
  [[nodiscard]] static Values gradient(const Values& in, const Values& out, const Values& d_out);
};

// The ops below appear only in backward passes.

// (ids, dy) -> d table.
struct EmbeddingGrad {
  static constexpr std::string_view kName = "embedding_grad";
  int64_t vocabulary = 0;
  [[nodiscard]] Shapes shapes(const Shapes& in) const;
};

// (dy, w) -> dx.
struct LinearInputGrad {
  static constexpr std::string_view kName = "linear_input_grad";
  [[nodiscard]] static Shapes shapes(const Shapes& in);
};

// (dy, x) -> dw.
struct LinearWeightGrad {
  static constexpr std::string_view kName = "linear_weight_grad";
  [[nodiscard]] static Shapes shapes(const Shapes& in);
};

// (x, gain, dy) -> (dx, d gain).
struct RmsNormGrad {
  static constexpr std::string_view kName = "rms_norm_grad";
  float epsilon = 0;
  [[nodiscard]] static Shapes shapes(const Shapes& in);
};

// (q, k, v, dy) -> (dq, dk, dv). Works the softmax out again rather than have it stored.
struct AttentionGrad {
  static constexpr std::string_view kName = "attention_grad";
  int64_t head_dim = 0;
  [[nodiscard]] static Shapes shapes(const Shapes& in);
};

// (gate, up, dy) -> (d gate, d up).
struct SwiGluGrad {
  static constexpr std::string_view kName = "swiglu_grad";
  [[nodiscard]] static Shapes shapes(const Shapes& in);
};

// (x, dy) -> dx.
struct GeluGrad {
  static constexpr std::string_view kName = "gelu_grad";
  [[nodiscard]] static Shapes shapes(const Shapes& in);
};

// (dy) -> its sum over the tokens.
struct BiasGrad {
  static constexpr std::string_view kName = "bias_grad";
  [[nodiscard]] static Shapes shapes(const Shapes& in);
};

// (dy) -> these channels of it.
struct TakeChannels {
  static constexpr std::string_view kName = "take_channels";
  std::vector<int32_t> channels;
  [[nodiscard]] Shapes shapes(const Shapes& in) const;
};

// (logits, targets, log-sum-exp) -> d logits of the summed loss, times a seed given at run time.
struct CrossEntropyGrad {
  static constexpr std::string_view kName = "cross_entropy_grad";
  [[nodiscard]] static Shapes shapes(const Shapes& in);
};

// Adds its input to the gradient of the weight at `offset`. Has no result.
struct Accumulate {
  static constexpr std::string_view kName = "accumulate";
  int64_t offset = 0;
  [[nodiscard]] static Shapes shapes(const Shapes& in);
};

// The ops below are the parts of Attention and AttentionGrad, for a device that has neither.
// Scores are [kTokens, key heads, query heads to each, kKeys].

// (a like q, b like k) -> factor * a b', within each head and sequence.
struct Scores {
  static constexpr std::string_view kName = "scores";
  int64_t head_dim = 0;
  float factor = 1;
  [[nodiscard]] Shapes shapes(const Shapes& in) const;
};

// Over the keys up to the query's own position; zero beyond.
struct CausalSoftmax {
  static constexpr std::string_view kName = "causal_softmax";
  int64_t group = 1;  // Query heads to each key head.
  [[nodiscard]] Shapes shapes(const Shapes& in) const;
};

// (p, dp) -> d scores.
struct SoftmaxGrad {
  static constexpr std::string_view kName = "softmax_grad";
  [[nodiscard]] static Shapes shapes(const Shapes& in);
};

// (scores p, b like k) -> factor * p b, which is like q.
struct MixKeys {
  static constexpr std::string_view kName = "mix_keys";
  float factor = 1;
  [[nodiscard]] static Shapes shapes(const Shapes& in);
};

// (scores p, a like q) -> factor * p' a, which is like k.
struct MixQueries {
  static constexpr std::string_view kName = "mix_queries";
  float factor = 1;
  [[nodiscard]] static Shapes shapes(const Shapes& in);
};

// The ops below appear only where a pass continues a sequence whose keys and values are in a cache.
// The position of its first token is given at run time.

// (q, k, v): adds k and v to a layer of the cache, and attends to that.
struct CachedAttention {
  static constexpr std::string_view kName = "cached_attention";
  int64_t head_dim = 0;
  int layer = 0;
  [[nodiscard]] Shapes shapes(const Shapes& in) const;
};

// The rest are for a device that neither knows the position nor can write to its inputs.

// (ids) -> [capacity], to add to scores: it hides the slots from the first token's position on.
struct CacheMask {
  static constexpr std::string_view kName = "cache_mask";
  int64_t capacity = 0;
  [[nodiscard]] Shapes shapes(const Shapes& in) const;
};

// (q, k, v, cache, mask) -> (attention to the cache and to k and v, k beside v).
struct AttentionBesideCache {
  static constexpr std::string_view kName = "attention_beside_cache";
  [[nodiscard]] static Shapes shapes(const Shapes& in);
};

// (k beside v): adds them to a layer of the cache. Has no result.
struct CacheAppend {
  static constexpr std::string_view kName = "cache_append";
  int layer = 0;
  [[nodiscard]] static Shapes shapes(const Shapes& in);
};

// (ids) -> each token's factors for a head's own channels, then for those that they turn with.
struct RopeFactors {
  static constexpr std::string_view kName = "rope_factors";
  Rope rope;
  [[nodiscard]] Shapes shapes(const Shapes& in) const;
};

// (x, factors): Rope, with its factors given.
struct Rotate {
  static constexpr std::string_view kName = "rotate";
  [[nodiscard]] static Shapes shapes(const Shapes& in);
};

using Op =
    std::variant<Input, Weight, Embedding, Linear, RmsNorm, Rope, Attention, SwiGlu, Add, Scale,
                 Split, Concat, CrossEntropy, EmbeddingGrad, LinearInputGrad, LinearWeightGrad,
                 RmsNormGrad, AttentionGrad, SwiGluGrad, CrossEntropyGrad, Accumulate, Scores,
                 CausalSoftmax, SoftmaxGrad, MixKeys, MixQueries, Positions, Gelu, GeluGrad, Center,
                 Bias, BiasGrad, CachedAttention, CacheMask, AttentionBesideCache, CacheAppend,
                 RopeFactors, Rotate, FindIds, AddChannels, TakeChannels>;

inline bool is_scores(const Shape& shape) { return shape.cols() == kKeys; }
inline bool is_cache(const Shape& shape) { return shape.rank() == 3; }
inline bool is_activation(const Shape& shape) { return shape.rank() == 2 && shape[0] == kTokens; }

std::string_view name_of(const Op& op);

// Whether `op` is any of the given kinds.
template <class... Kinds>
bool is(const Op& op) {
  return (std::holds_alternative<Kinds>(op) || ...);
}

}  // namespace propane::graph
