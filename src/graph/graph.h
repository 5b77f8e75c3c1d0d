// A graph: nodes in an order in which they can run.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graph/ops.h"

namespace propane::graph {

using ValueId = int;
inline constexpr ValueId kNoValue = -1;

// The call of a block that a node came from, and which way it runs.
struct Origin {
  int call = 0;
  bool backward = false;
  bool operator==(const Origin&) const = default;
};

struct Node {
  Op op;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  Origin origin;
};

class Graph {
 public:
  // Appends a node, after checking its shapes.
  Values add(Op op, const Values& inputs);
  Values add(Op op);  // Not a default argument: libc++ needs Value to be complete for that.
  // The origin of the nodes that are added from now on.
  void set_origin(Origin origin) { origin_ = origin; }

  [[nodiscard]] const std::vector<Node>& nodes() const { return nodes_; }
  [[nodiscard]] int value_count() const { return static_cast<int>(values_.size()); }
  [[nodiscard]] const Shape& shape(ValueId id) const { return values_[id].shape; }
  // Indices into nodes().
  [[nodiscard]] int producer(ValueId id) const { return values_[id].producer; }
  [[nodiscard]] const std::vector<int>& consumers(ValueId id) const { return values_[id].readers; }
  [[nodiscard]] const Op& producing_op(ValueId id) const { return nodes_[producer(id)].op; }

  ValueId result = kNoValue;

 private:
  struct ValueInfo {
    Shape shape;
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
  [[nodiscard]] Shape shape() const { return graph->shape(id); }
  [[nodiscard]] int64_t channels() const { return graph->shape(id).cols(); }
};

// Adds a node to the graph of its inputs, and returns its first result.
Value emit(Op op, const Values& inputs);
Value operator+(Value a, Value b);

// Gives the results that stand for `node` in `into`, where its inputs are `inputs`.
using Rewrite = std::function<Values(Graph& into, const Node& node, const Values& inputs)>;

// Appends `from` to `into`, node by node through `rewrite`, and returns its result.
Value append(Graph& into, const Graph& from, const Rewrite& rewrite);
// A new graph made the same way, in which each node keeps its origin.
Graph rebuild(const Graph& from, const Rewrite& rewrite);

// For each value, whether it is a gradient, and so carries the loss scale.
std::vector<bool> find_gradients(const Graph& graph);

// Keeps what the result and the gradients need.
Graph drop_dead_nodes(const Graph& graph);

}  // namespace propane::graph
