#include "graph/graph.h"

#include <algorithm>

#include "base/error.h"
#include "graph/print.h"
#include "graph/type_rules.h"

namespace propane::graph {
namespace {

Types result_types(const Op& op, const Types& in) {
  try {
    Types out = std::visit([&](const auto& kind) { return kind.types(in); }, op);
    const bool gradient = std::ranges::any_of(in, &Type::gradient);
    const bool scored = std::ranges::any_of(in, &Type::scored) && !is<Scatter>(op);
    for (Type& type : out) {
      type = {type.kind, type.shape, in.empty() ? type.gradient : gradient,
              in.empty() ? type.scored : scored && type.has_row_per_token(),
              type.kind == Kind::kIds ? DType::kI32 : DType::kF32};
    }
    return out;
  } catch (const TypeMismatch& mismatch) {
    std::string got;
    for (const Type& type : in) got += " " + print(type);
    PROPANE_BUG("{}: got{}, need {}", traits_of(op).name, got, mismatch.need);
  }
}

}  // namespace

const Traits& traits_of(const Op& op) {
  return *std::visit([](const auto& kind) { return &kind.kTraits; }, op);
}

std::string_view name_of(BlockRole role) {
  constexpr std::string_view kNames[] = {"embedding", "layer", "head"};
  return kNames[static_cast<int>(role)];
}

Values Graph::add(Op op) { return add(std::move(op), {}); }

Values Graph::add(Op op, const Values& inputs) {
  Node node{std::move(op), {}, {}, origin_};
  const int index = static_cast<int>(nodes_.size());
  for (const Value& input : inputs) {
    PROPANE_CHECK(input.graph == this, "{} reads a value of another graph", node.traits().name);
    node.inputs.push_back(input.id);
  }
  Values outputs;
  for (Type& out : result_types(node.op, types(node.inputs))) {
    node.outputs.push_back(value_count());
    outputs.push_back({this, value_count()});
    values_.push_back({std::move(out), index, {}});
  }
  for (const ValueId id : node.inputs) values_[id].readers.push_back(index);
  nodes_.push_back(std::move(node));
  return outputs;
}

Types Graph::types(const std::vector<ValueId>& ids) const {
  Types found;
  for (const ValueId id : ids) found.push_back(type(id));
  return found;
}

bool Graph::any_reader(ValueId id, const std::function<bool(const Node&)>& test) const {
  return std::ranges::any_of(readers(id), [&](int reader) { return test(nodes_[reader]); });
}

const Parameter* Graph::weight(ValueId id) const {
  const auto* op = std::get_if<Weight>(&maker(id).op);
  return op != nullptr ? &op->parameter : nullptr;
}

Values emit_all(Op op, const Values& inputs) {
  return inputs.at(0).graph->add(std::move(op), inputs);
}

Value emit(Op op, const Values& inputs) {
  const Values outputs = emit_all(std::move(op), inputs);
  return outputs.empty() ? Value{} : outputs[0];
}

Value operator+(Value a, Value b) { return emit(Add{}, {a, b}); }
Value operator*(Value a, Value b) { return emit(Mul{}, {a, b}); }

Value append(Graph& into, const Graph& from, const Rewrite& rewrite) {
  Values moved(from.value_count());
  for (const Node& node : from.nodes()) {
    Values inputs;
    for (const ValueId id : node.inputs) inputs.push_back(moved[id]);
    const Values outputs = rewrite(into, node, inputs);
    for (size_t i = 0; i < outputs.size(); ++i) moved[node.outputs.at(i)] = outputs[i];
  }
  return from.result == kNoValue ? Value{} : moved[from.result];
}

Graph rebuild(const Graph& from, const Rewrite& rewrite) {
  Graph graph;
  graph.caches = from.caches;
  graph.result = append(graph, from, [&](Graph& into, const Node& node, const Values& inputs) {
                   into.set_origin(node.origin);
                   return rewrite(into, node, inputs);
                 }).id;
  return graph;
}

void verify(const Graph& graph, std::string_view maker) {
  const bool is_placed = std::ranges::any_of(graph.nodes(), &Node::on_engine);
  const auto agrees = [](const Type& a, const Type& b) {
    return a.is_like(b) && a.gradient == b.gradient && a.scored == b.scored &&
           (a.dtype == DType::kI32) == (b.dtype == DType::kI32);
  };
  for (int i = 0; i < std::ssize(graph.nodes()); ++i) {
    const Node& node = graph.nodes()[i];
    const auto check = [&](bool holds, const char* fault) {
      PROPANE_CHECK(holds, "after {}, `{}` {}", maker, print(graph, node), fault);
    };
    check(std::ranges::equal(graph.types(node.outputs),
                             result_types(node.op, graph.types(node.inputs)), agrees),
          "breaks its type rule");
    for (const ValueId id : node.inputs) {
      check(graph.producer(id) < i, "reads a later value");
      check(node.origin.backward || !graph.type(id).gradient, "reads a gradient going forward");
    }
    const Traits& traits = node.traits();
    check(node.on_engine ? !traits.needs_host() && !traits.has(kComposite)
                         : !is_placed || !traits.has(kEngineOnly),
          "is on a side that cannot run it");
  }
  PROPANE_CHECK(graph.result == kNoValue ? !graph.caches.empty()
                                         : graph.type(graph.result).has_row_per_token(),
                "after {}, the graph has no result for each token", maker);
}

}  // namespace propane::graph
