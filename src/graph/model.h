// A model: a few blocks, each written once and called in a chain.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "graph/graph.h"
#include "graph/parameter.h"

namespace propane::graph {

// A subgraph from one value to the next. Its weights stand in the order of `parameters`, whose
// names lack the prefix that each call gives them.
struct Block {
  std::string name;
  Graph graph;
  std::vector<Parameter> parameters;
};

// Names the parameters of a block while it is being written.
class Scope {
 public:
  explicit Scope(Block& block, std::string prefix = "")
      : block_(&block), prefix_(std::move(prefix)) {}

  Scope operator/(std::string_view name) const;
  // Declares the parameter "<scope>.<name>".
  [[nodiscard]] Value parameter(std::string_view name, const Shape& shape, bool frozen) const;
  [[nodiscard]] Value weight(const Shape& shape) const { return parameter("weight", shape, false); }

 private:
  Block* block_;
  std::string prefix_;
};

struct Call {
  int block = 0;
  std::string prefix;
  std::vector<Weight> weights;  // For each of the block's parameters, its place in the model.
};

// From token ids to logits.
class Model {
 public:
  // `body` gets the result of the call before; in the first block, the token ids.
  int define(std::string name, const std::function<Value(const Scope&, Value)>& body);
  // A parameter whose full name is already taken is that same parameter: this ties weights.
  void call(int block, std::string_view prefix = "");

  [[nodiscard]] const std::vector<Parameter>& parameters() const { return parameters_; }
  [[nodiscard]] const std::vector<Parameter>& frozen() const { return frozen_; }
  [[nodiscard]] const std::vector<Block>& blocks() const { return blocks_; }
  [[nodiscard]] const std::vector<Call>& calls() const { return calls_; }

  // Every call in one graph, with weights as offsets into parameters() or frozen().
  [[nodiscard]] Graph inlined() const;
  // The model with one call of each block; or with two if some weights are frozen, since the first
  // then needs less of its backward pass than the rest; or with `least_calls`, if that is more.
  [[nodiscard]] Model abridged(int64_t least_calls = 1) const;

 private:
  std::vector<Parameter> parameters_, frozen_;
  std::vector<Block> blocks_;
  std::vector<Call> calls_;
  std::unordered_map<std::string, int> index_of_;
};

}  // namespace propane::graph
