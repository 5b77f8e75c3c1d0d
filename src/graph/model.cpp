#include "graph/model.h"

#include <algorithm>

#include "base/error.h"

namespace propane::graph {
namespace {

std::string joined(std::string_view prefix, std::string_view name) {
  return prefix.empty() ? std::string(name) : fmt::format("{}.{}", prefix, name);
}

}  // namespace

Scope Scope::operator/(std::string_view name) const {
  return Scope(*block_, joined(prefix_, name));
}

Value Scope::weight(const Shape& shape) const {
  const int64_t offset = total_elements(block_->parameters);
  block_->parameters.push_back({joined(prefix_, "weight"), shape, offset});
  return block_->graph.add(Weight{offset, shape})[0];
}

int Model::define(std::string name, const std::function<Value(const Scope&, Value)>& body) {
  Input input{Input::Kind::kTokenIds, 1};
  if (!blocks_.empty()) {
    const Graph& before = blocks_.back().graph;
    input = {Input::Kind::kActivation, before.shape(before.result).cols()};
  }
  Block block{std::move(name)};
  block.graph.result = body(Scope(block), block.graph.add(input)[0]).id;
  blocks_.push_back(std::move(block));
  return static_cast<int>(blocks_.size()) - 1;
}

void Model::call(int block, std::string_view prefix) {
  Call made{block, std::string(prefix)};
  for (const Parameter& local : blocks_.at(block).parameters) {
    const std::string name = joined(prefix, local.name);
    const auto [entry, is_new] = index_of_.try_emplace(name, static_cast<int>(parameters_.size()));
    if (is_new) parameters_.push_back({name, local.shape, total_elements(parameters_)});
    PROPANE_CHECK(parameters_[entry->second].shape == local.shape, "{} has two shapes", name);
    made.parameters.push_back(entry->second);
  }
  calls_.push_back(std::move(made));
}

Graph Model::inlined() const {
  Graph graph;
  Value flowing;
  for (size_t i = 0; i < calls_.size(); ++i) {
    const Call& made = calls_[i];
    graph.set_origin({.call = static_cast<int>(i)});
    size_t declared = 0;  // A block's weights stand in the order of its parameters.
    flowing = append(graph, blocks_[made.block].graph,
                     [&](Graph& into, const Node& node, const Values& inputs) -> Values {
                       if (is<Input>(node.op) && flowing) return {flowing};
                       if (!is<Weight>(node.op)) return into.add(node.op, inputs);
                       const Parameter& parameter = parameters_[made.parameters[declared++]];
                       return into.add(Weight{parameter.offset, parameter.shape});
                     });
  }
  graph.result = flowing.id;
  return graph;
}

Model Model::abridged() const {
  Model model;
  model.blocks_ = blocks_;
  for (const Call& made : calls_) {
    if (std::ranges::find(model.calls_, made.block, &Call::block) == model.calls_.end()) {
      model.call(made.block, made.prefix);
    }
  }
  return model;
}

}  // namespace propane::graph
