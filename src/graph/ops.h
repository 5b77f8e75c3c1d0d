// The ops that models are written in, and those of their gradients. An op has traits and a type
// rule, and a forward op has a gradient that is more graph.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "graph/parameter.h"
#include "graph/rope.h"
#include "graph/traits.h"

namespace propane::graph {

// A target that takes no loss.
inline constexpr int32_t kNoTarget = -1;

struct Value;
using Values = std::vector<Value>;

// A node's inputs and results, and the gradients of its results. One that is not needed is empty.
struct Backward {
  const Values &in, &out, &d_out;
};

// A query sees its own key, and those before it in its row.
struct Mask {
  int64_t window = 0;  // The most keys that it sees, or 0 for all.

  [[nodiscard]] std::string str() const;
  auto operator<=>(const Mask&) const = default;
};

struct Input {
  static constexpr Traits kTraits{"input", Category::kSource, kWideResult};
  // A loss weight is the gradient of its token's loss.
  enum class Name { kTokenIds, kTargetIds, kLossWeights, kResidual, kScoredIndices };
  Name name = Name::kResidual;
  int64_t channels = 1;
  bool scored = false;
  [[nodiscard]] Types types(const Types& in) const;
  [[nodiscard]] std::string attributes() const;
};

// A weight is a parameter, some of its rows, or several stacked, with the first's name and role.
struct Weight {
  static constexpr Traits kTraits{"weight", Category::kSource, kWideResult};
  Parameter parameter;
  [[nodiscard]] Types types(const Types& in) const;
  [[nodiscard]] std::string attributes() const;
};

// (ids) -> each token's position, as ids below `count`. Only padding lies beyond.
struct Positions {
  static constexpr Traits kTraits{"positions", Category::kIndexing, kPlain};
  int64_t count = 0;
  [[nodiscard]] static Types types(const Types& in);
  [[nodiscard]] std::string attributes() const;
};

// (ids) -> each id's place in `ids`, or -1 if it has none.
struct FindIds {
  static constexpr Traits kTraits{"find_ids", Category::kIndexing, kPlain};
  std::vector<int32_t> ids;
  [[nodiscard]] static Types types(const Types& in);
  [[nodiscard]] std::string attributes() const;
};

// (table, ids) -> the table's rows. An id of -1 gives zeros.
struct Embedding {
  static constexpr Traits kTraits{"embedding", Category::kIndexing, kWideResult};
  [[nodiscard]] static Types types(const Types& in);
  [[nodiscard]] static Values gradient(const Backward& b);
};

// (ids, dy) -> d table.
struct EmbeddingGrad {
  static constexpr Traits kTraits{"embedding_grad", Category::kIndexing, kPlain};
  int64_t rows = 0;
  [[nodiscard]] Types types(const Types& in) const;
  [[nodiscard]] std::string attributes() const;
};

// (x, w) -> x w'. With a token table for w, the result is logits.
struct Linear {
  static constexpr Traits kTraits{"linear", Category::kProjection, kRescales};
  [[nodiscard]] static Types types(const Types& in);
  [[nodiscard]] static Values gradient(const Backward& b);
  [[nodiscard]] static int64_t multiplies(const Types& in, int64_t seq);
};

// (dy, w) -> dx.
struct LinearInputGrad {
  static constexpr Traits kTraits{"linear_input_grad", Category::kProjection, kRescales};
  [[nodiscard]] static Types types(const Types& in);
  [[nodiscard]] static int64_t multiplies(const Types& in, int64_t seq);
};

// (dy, x) -> dw.
struct LinearWeightGrad {
  static constexpr Traits kTraits{"linear_weight_grad", Category::kWeightGradient, kRescales};
  Role of = Role::kProjection;
  [[nodiscard]] static Types types(const Types& in);
  [[nodiscard]] std::string attributes() const;
  [[nodiscard]] static int64_t multiplies(const Types& in, int64_t seq);
};

// (x, gain[, rms]). A gain narrower than x norms each group of that many channels, such as a
// head.
struct RmsNorm {
  static constexpr Traits kTraits{"rms_norm", Category::kNormOrSum, kCheap | kRescales};
  float epsilon = 0;
  [[nodiscard]] static Types types(const Types& in);
  [[nodiscard]] Values gradient(const Backward& b) const;
  [[nodiscard]] std::string attributes() const;
};

// (x, gain, dy[, rms]) -> (dx, d gain).
struct RmsNormGrad {
  static constexpr Traits kTraits{"rms_norm_grad", Category::kNormOrSum, kInPlace | kRescales};
  float epsilon = 0;
  [[nodiscard]] static Types types(const Types& in);
  [[nodiscard]] std::string attributes() const;
};

// Turns channel i of each head with channel i + head_dim / 2, by an angle that grows with position.
struct Rope {
  static constexpr Traits kTraits{"rope", Category::kPointwise,
                                  kCheap | kUpdatesInput | kPositional};
  int64_t head_dim = 0;
  double base = 0;
  bool inverse = false;
  RopeScaling scaling;
  [[nodiscard]] std::vector<float> frequencies() const {
    return rope_frequencies(head_dim, base, scaling);
  }
  [[nodiscard]] Types types(const Types& in) const;
  [[nodiscard]] Values gradient(const Backward& b) const;
  [[nodiscard]] std::string attributes() const;
};

// (q, k, v). Consecutive query heads share a head of k and v.
struct Attention {
  static constexpr Traits kTraits{"attention", Category::kAttention, kComposite | kPositional};
  int64_t head_dim = 0;
  Mask mask;
  [[nodiscard]] Types types(const Types& in) const;
  [[nodiscard]] Values gradient(const Backward& b) const;
  [[nodiscard]] std::string attributes() const;
  [[nodiscard]] static int64_t multiplies(const Types& in, int64_t seq);
};

// (q, k, v, dy) -> (dq, dk, dv). It computes the softmax again rather than have it stored.
struct AttentionGrad {
  static constexpr Traits kTraits{"attention_grad", Category::kAttention, kComposite};
  Attention of;
  [[nodiscard]] Types types(const Types& in) const;
  [[nodiscard]] std::string attributes() const { return of.attributes(); }
  [[nodiscard]] static int64_t multiplies(const Types& in, int64_t seq);
};

// (x, filter[, history or gates]) -> a causal convolution of each channel along its row, in which
// the last tap meets the token itself. The taps - 1 inputs before the row are `history`, or else
// zeros.
struct ShortConv {
  static constexpr Traits kTraits{"short_conv", Category::kPointwise,
                                  kCheap | kPositional | kReadsNeighbours};
  [[nodiscard]] static Types types(const Types& in);
  [[nodiscard]] static Values gradient(const Backward& b);
};

// (x, filter, dy[, gates]) -> (dx, d filter).
struct ShortConvGrad {
  static constexpr Traits kTraits{"short_conv_grad", Category::kPointwise, kReadsNeighbours};
  [[nodiscard]] static Types types(const Types& in);
};

// (gate, up) -> silu(gate) * up.
struct SwiGlu {
  static constexpr Traits kTraits{"swiglu", Category::kPointwise, kComposite};
  [[nodiscard]] static Types types(const Types& in);
  [[nodiscard]] static Values gradient(const Backward& b);
};

// (gate, up, dy) -> (d gate, d up).
struct SwiGluGrad {
  static constexpr Traits kTraits{"swiglu_grad", Category::kPointwise, kInPlace | kComposite};
  [[nodiscard]] static Types types(const Types& in);
};

// (x) -> GELU.
struct Gelu {
  static constexpr Traits kTraits{"gelu", Category::kPointwise, kCheap};
  bool exact = false;  // Otherwise it has its tanh form, which is within 5e-4 of that.
  [[nodiscard]] static Types types(const Types& in);
  [[nodiscard]] Values gradient(const Backward& b) const;
  [[nodiscard]] std::string attributes() const { return exact ? "exact" : "tanh"; }
};

// (x, dy) -> dx.
struct GeluGrad {
  static constexpr Traits kTraits{"gelu_grad", Category::kPointwise, kInPlace};
  Gelu of;
  [[nodiscard]] static Types types(const Types& in);
  [[nodiscard]] std::string attributes() const { return of.attributes(); }
};

// (x) -> max(x, 0)^2.
struct ReluSquared {
  static constexpr Traits kTraits{"relu_squared", Category::kPointwise, kCheap};
  [[nodiscard]] static Types types(const Types& in);
  [[nodiscard]] static Values gradient(const Backward& b);
};

// (x, dy) -> dx.
struct ReluSquaredGrad {
  static constexpr Traits kTraits{"relu_squared_grad", Category::kPointwise, kInPlace};
  [[nodiscard]] static Types types(const Types& in);
};

// (ids) -> dropout's factor for each channel of each token. All are 1 outside a training step.
struct DropoutMask {
  static constexpr Traits kTraits{"dropout_mask", Category::kIndexing, kWideResult};
  float rate = 0;
  int64_t channels = 0;
  int64_t stream = 0;  // Masks of different streams are independent.
  [[nodiscard]] Types types(const Types& in) const;
  [[nodiscard]] static Values gradient(const Backward& b);
  [[nodiscard]] std::string attributes() const;
};

// Subtracts each token's mean. With RmsNorm and Bias, it makes a layer norm.
struct Center {
  static constexpr Traits kTraits{"center", Category::kNormOrSum, kCheap};
  [[nodiscard]] static Types types(const Types& in);
  [[nodiscard]] static Values gradient(const Backward& b);
};

// (x, b [channels]) -> x + b.
struct Bias {
  static constexpr Traits kTraits{"bias", Category::kNormOrSum, kCheap};
  [[nodiscard]] static Types types(const Types& in);
  [[nodiscard]] static Values gradient(const Backward& b);
};

// (dy) -> its sum over the tokens.
struct BiasGrad {
  static constexpr Traits kTraits{"bias_grad", Category::kNormOrSum, kPlain};
  [[nodiscard]] static Types types(const Types& in);
};

struct Add {
  static constexpr Traits kTraits{"add", Category::kNormOrSum,
                                  kInPlace | kWideInputs | kWideResult | kRescales};
  [[nodiscard]] static Types types(const Types& in);
  [[nodiscard]] static Values gradient(const Backward& b);
};

struct Mul {
  static constexpr Traits kTraits{"mul", Category::kPointwise, kCheap | kInPlace};
  [[nodiscard]] static Types types(const Types& in);
  [[nodiscard]] static Values gradient(const Backward& b);
};

struct Scale {
  static constexpr Traits kTraits{"scale", Category::kNormOrSum, kCheap | kRescales};
  float factor = 1;
  [[nodiscard]] static Types types(const Types& in);
  [[nodiscard]] Values gradient(const Backward& b) const;
  [[nodiscard]] std::string attributes() const;
};

// Parts the channels.
struct Split {
  static constexpr Traits kTraits{"split", Category::kView, kCheap | kOnlyMoves | kRescales};
  std::vector<int64_t> widths;
  [[nodiscard]] Types types(const Types& in) const;
  [[nodiscard]] static Values gradient(const Backward& b);
  [[nodiscard]] std::string attributes() const;
};

struct Concat {
  static constexpr Traits kTraits{"concat", Category::kView, kOnlyMoves};
  [[nodiscard]] static Types types(const Types& in);
  [[nodiscard]] static Values gradient(const Backward& b);
};

// (y, x) -> x, with channel i of y added to its channel channels[i]. Nothing else may read x.
struct AddChannels {
  static constexpr Traits kTraits{"add_channels", Category::kIndexing,
                                  kTakesTiles | kOnlyMoves | kWideInputs | kWideResult};
  std::vector<int32_t> channels;
  [[nodiscard]] Types types(const Types& in) const;
  [[nodiscard]] Values gradient(const Backward& b) const;
  [[nodiscard]] std::string attributes() const;
};

// (x) -> these channels of it.
struct TakeChannels {
  static constexpr Traits kTraits{"take_channels", Category::kIndexing, kTakesTiles | kOnlyMoves};
  std::vector<int32_t> channels;
  [[nodiscard]] Types types(const Types& in) const;
  [[nodiscard]] std::string attributes() const;
};

// (targets, logits) -> (each token's loss, each token's log-sum-exp).
struct CrossEntropy {
  static constexpr Traits kTraits{"cross_entropy", Category::kLoss, kTakesTiles | kWideResult};
  [[nodiscard]] static Types types(const Types& in);
  [[nodiscard]] static Values gradient(const Backward& b);
};

// (targets, log-sum-exps, d losses, logits) -> d logits.
struct CrossEntropyGrad {
  static constexpr Traits kTraits{"cross_entropy_grad", Category::kLoss, kTakesTiles};
  [[nodiscard]] static Types types(const Types& in);
};

// (x, indices) -> those tokens of x. An index of -1 gives zeros.
struct Gather {
  static constexpr Traits kTraits{"gather", Category::kIndexing, kWideResult};
  [[nodiscard]] static Types types(const Types& in);
  [[nodiscard]] static Values gradient(const Backward& b);
};

// (dy, indices) -> dx.
struct Scatter {
  static constexpr Traits kTraits{"scatter", Category::kIndexing, kWideResult};
  [[nodiscard]] static Types types(const Types& in) { return Gather::types(in); }
};

// (dw[, a factor for each row]): adds that to the gradient of the weight at `offset`.
struct Accumulate {
  static constexpr Traits kTraits{"accumulate", Category::kState, kSideEffect | kOnlyMoves};
  int64_t offset = 0;
  [[nodiscard]] static Types types(const Types& in);
  [[nodiscard]] std::string attributes() const;
};

}  // namespace propane::graph
