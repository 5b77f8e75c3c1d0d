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

Value Scope::parameter(std::string_view name, const Shape& shape, bool frozen) const {
  block_->parameters.push_back({joined(prefix_, name), shape, 0, frozen});
  return block_->graph.add(Weight{0, shape, frozen})[0];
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
    std::vector<Parameter>& list = local.frozen ? frozen_ : parameters_;
    const auto [entry, is_new] = index_of_.try_emplace(name, static_cast<int>(list.size()));
    if (is_new) list.push_back({name, local.shape, total_elements(list), local.frozen});
    const Parameter& parameter = list.at(entry->second);
    PROPANE_CHECK(parameter.name == name && parameter.shape == local.shape, "{} is two things",
                  name);
    made.weights.push_back({parameter.offset, parameter.shape, parameter.frozen});
  }
  calls_.push_back(std::move(made));
}

Graph Model::inlined() const {
  Graph graph;
  Value flowing;
  for (size_t i = 0; i < calls_.size(); ++i) {
    const Call& made = calls_[i];
    graph.set_origin({.call = static_cast<int>(i)});
    size_t declared = 0;
    flowing = append(graph, blocks_[made.block].graph,
                     [&](Graph& into, const Node& node, const Values& inputs) -> Values {
                       if (is<Input>(node.op) && flowing) return {flowing};
                       if (is<Weight>(node.op)) return into.add(made.weights[declared++]);
                       return into.add(node.op, inputs);
                     });
  }
  graph.result = flowing.id;
  return graph;
}

Model Model::abridged(int64_t least_calls) const {
  const int64_t calls = std::max<int64_t>(least_calls, frozen_.empty() ? 1 : 2);
  Model model;
  model.blocks_ = blocks_;
  for (const Call& made : calls_) {
    if (std::ranges::count(model.calls_, made.block, &Call::block) < calls) {
      model.call(made.block, made.prefix);
    }
  }
  return model;
}

}  // namespace propane::graph
