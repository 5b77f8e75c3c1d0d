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

// A subgraph from one value to the next. Its weights are offsets into `parameters`, whose names
// lack the prefix that each call gives them.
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
  // Declares the parameter "<scope>.weight".
  [[nodiscard]] Value weight(const Shape& shape) const;

 private:
  Block* block_;
  std::string prefix_;
};

struct Call {
  int block = 0;
  std::string prefix;
  std::vector<int> parameters;  // For each of the block's, its index among the model's.
};

// From token ids to logits.
class Model {
 public:
  // `body` gets the result of the call before; in the first block, the token ids.
  int define(std::string name, const std::function<Value(const Scope&, Value)>& body);
  // A parameter whose full name is already taken is that same parameter: this ties weights.
  void call(int block, std::string_view prefix = "");

  [[nodiscard]] const std::vector<Parameter>& parameters() const { return parameters_; }
  [[nodiscard]] const std::vector<Block>& blocks() const { return blocks_; }
  [[nodiscard]] const std::vector<Call>& calls() const { return calls_; }

  // Every call in one graph, with weights as offsets into parameters().
  [[nodiscard]] Graph inlined() const;
  // The model with only the first call of each block.
  [[nodiscard]] Model abridged() const;

 private:
  std::vector<Parameter> parameters_;
  std::vector<Block> blocks_;
  std::vector<Call> calls_;
  std::unordered_map<std::string, int> index_of_;
};

}  // namespace propane::graph
