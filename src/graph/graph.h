// A graph: nodes in an order in which they can run.
#pragma once

#include <functional>
#include <variant>
#include <vector>

#include "graph/lowered_ops.h"
#include "graph/ops.h"

namespace propane::graph {

template <IsOp... Ops>
using OneOf = std::variant<Ops...>;

using Op =
    OneOf<Input, Weight, Positions, FindIds, Embedding, EmbeddingGrad, Linear, LinearInputGrad,
          LinearWeightGrad, RmsNorm, RmsNormGrad, Rope, Attention, AttentionGrad, ShortConv,
          ShortConvGrad, SwiGlu, SwiGluGrad, Gelu, GeluGrad, ReluSquared, ReluSquaredGrad,
          DropoutMask, Center, Bias, BiasGrad, Add, Mul, Scale, Split, Concat, AddChannels,
          TakeChannels, CrossEntropy, CrossEntropyGrad, Accumulate, Gather, Scatter, Scores,
          Softmax, SoftmaxGrad, MixKeys, MixQueries, Rms, SwiGluSlopes, ApplySlopes,
          RowScaledWeightGrad, UnitTokens, ScaleTokens, CachedAttention, CacheAppend, CacheHistory,
          Cache, CacheMask, AttentionBesideCache, RopeFactors, Rotate, TapGates>;

const Traits& traits_of(const Op& op);

template <class Kind>
bool is(const Op& op) {
  return std::holds_alternative<Kind>(op);
}

// Calls `visit` if the op has the property, and does not compile unless it takes every such op.
template <Property kProperty, class Visit>
void visit_with(const Op& op, const Visit& visit) {
  std::visit(
      [&]<class T>(const T& kind) {
        if constexpr (T::kTraits.has(kProperty)) visit(kind);
      },
      op);
}

using ValueId = int;
inline constexpr ValueId kNoValue = -1;

enum class BlockRole { kEmbedding, kLayer, kHead };
std::string_view name_of(BlockRole role);

// The call of a block that a node came from, and which way it runs.
struct Origin {
  BlockRole role = BlockRole::kEmbedding;
  int call = 0;  // Counted within the role.
  bool backward = false;
  bool operator==(const Origin&) const = default;
};

struct Node {
  Op op;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  Origin origin;
  bool on_engine = false;  // One of the compiler's last passes sets this.

  [[nodiscard]] const Traits& traits() const { return traits_of(op); }
};

class Graph {
 public:
  // Appends a node, after checking its types.
  Values add(Op op, const Values& inputs);
  Values add(Op op);  // A default argument would need Value to be complete under libc++.
  // The origin of the nodes that are added from now on.
  void set_origin(Origin origin) { origin_ = origin; }

  [[nodiscard]] const std::vector<Node>& nodes() const { return nodes_; }
  [[nodiscard]] int value_count() const { return static_cast<int>(values_.size()); }
  [[nodiscard]] const Type& type(ValueId id) const { return values_[id].type; }
  [[nodiscard]] Types types(const std::vector<ValueId>& ids) const;
  // These two give indices into nodes().
  [[nodiscard]] int producer(ValueId id) const { return values_[id].producer; }
  [[nodiscard]] const std::vector<int>& readers(ValueId id) const { return values_[id].readers; }
  [[nodiscard]] const Node& maker(ValueId id) const { return nodes_[producer(id)]; }
  [[nodiscard]] bool any_reader(ValueId id, const std::function<bool(const Node&)>& test) const;
  // Returns null unless the value is a weight.
  [[nodiscard]] const Parameter* weight(ValueId id) const;

  // These are for the passes that annotate a finished graph.
  Type& type(ValueId id) { return values_[id].type; }
  void place_on_engine(int node) { nodes_[node].on_engine = true; }

  ValueId result = kNoValue;  // A graph that only fills its caches has none.
  std::vector<Shape> caches;  // Each is [heads, capacity, channels], and outlives a run.

 private:
  struct ValueInfo {
    Type type;
    int producer;
    std::vector<int> readers;
  };

  std::vector<Node> nodes_;
  std::vector<ValueInfo> values_;
  Origin origin_;
};

// A handle for building with. It is empty where a gradient does not exist.
struct Value {
  Graph* graph = nullptr;
  ValueId id = kNoValue;

  explicit operator bool() const { return graph != nullptr; }
  [[nodiscard]] Type type() const { return graph->type(id); }
  [[nodiscard]] int64_t channels() const { return graph->type(id).channels(); }
};

// These add a node to the graph of its inputs, and return its results or the first of them.
Values emit_all(Op op, const Values& inputs);
Value emit(Op op, const Values& inputs);
Value operator+(Value a, Value b);
Value operator*(Value a, Value b);

// Gives the results that stand for `node` in `into`, where its inputs are `inputs`.
using Rewrite = std::function<Values(Graph& into, const Node& node, const Values& inputs)>;

// Appends `from` to `into`, node by node through `rewrite`, and returns its result.
Value append(Graph& into, const Graph& from, const Rewrite& rewrite);
// A new graph made the same way, in which each node keeps its origin.
Graph rebuild(const Graph& from, const Rewrite& rewrite);

// Reports a bug, and blames `maker`, unless every node obeys its op's type rule, reads only earlier
// values, and is on a side that can run it.
void verify(const Graph& graph, std::string_view maker);

}  // namespace propane::graph
