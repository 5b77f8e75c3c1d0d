#include "graph/graph.h"

#include <algorithm>

#include "base/error.h"

namespace propane::graph {

Values Graph::add(Op op) { return add(std::move(op), {}); }

Values Graph::add(Op op, const Values& inputs) {
  Node node{std::move(op), {}, {}, origin_};
  const int index = static_cast<int>(nodes_.size());
  Shapes in;
  for (const Value& input : inputs) {
    PROPANE_CHECK(input.graph == this, "{} reads a value of another graph", name_of(node.op));
    in.push_back(shape(input.id));
    node.inputs.push_back(input.id);
  }
  Values outputs;
  for (Shape& out : std::visit([&](const auto& kind) { return kind.shapes(in); }, node.op)) {
    node.outputs.push_back(value_count());
    outputs.push_back({this, value_count()});
    values_.push_back({std::move(out), index, {}});
  }
  for (const ValueId id : node.inputs) values_[id].readers.push_back(index);
  nodes_.push_back(std::move(node));
  return outputs;
}

Value emit(Op op, const Values& inputs) {
  const Values outputs = inputs.at(0).graph->add(std::move(op), inputs);
  return outputs.empty() ? Value{} : outputs[0];
}

Value operator+(Value a, Value b) { return emit(Add{}, {a, b}); }

Value append(Graph& into, const Graph& from, const Rewrite& rewrite) {
  Values moved(from.value_count());
  for (const Node& node : from.nodes()) {
    Values inputs;
    for (const ValueId id : node.inputs) inputs.push_back(moved[id]);
    const Values outputs = rewrite(into, node, inputs);
    for (size_t i = 0; i < outputs.size(); ++i) moved[node.outputs.at(i)] = outputs[i];
  }
  return moved[from.result];
}

Graph rebuild(const Graph& from, const Rewrite& rewrite) {
  Graph graph;
  graph.result = append(graph, from, [&](Graph& into, const Node& node, const Values& inputs) {
                   into.set_origin(node.origin);
                   return rewrite(into, node, inputs);
                 }).id;
  return graph;
}

std::vector<bool> find_gradients(const Graph& graph) {
  std::vector<bool> gradient(graph.value_count());
  for (const Node& node : graph.nodes()) {
    const bool scaled = is<CrossEntropyGrad>(node.op) ||
                        std::ranges::any_of(node.inputs, [&](ValueId id) { return gradient[id]; });
    for (const ValueId id : node.outputs) gradient[id] = scaled;
  }
  return gradient;
}

Graph drop_dead_nodes(const Graph& graph) {
  const std::vector<Node>& nodes = graph.nodes();
  std::vector<bool> live(nodes.size());
  live[graph.producer(graph.result)] = true;
  for (size_t i = nodes.size(); i-- > 0;) {
    if (is<Accumulate, CacheAppend>(nodes[i].op)) live[i] = true;
    if (!live[i]) continue;
    for (const ValueId id : nodes[i].inputs) live[graph.producer(id)] = true;
  }
  size_t index = 0;
  return rebuild(graph, [&](Graph& into, const Node& node, const Values& inputs) {
    return live[index++] ? into.add(node.op, inputs) : Values{};
  });
}

}  // namespace propane::graph
