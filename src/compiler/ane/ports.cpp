#include "compiler/ane/ports.h"

#include <algorithm>
#include <set>

namespace propane::compiler {

using namespace graph;

namespace {

// Only training has more operands than a program has ports.
bool stacks(Origin origin, const Decisions& decisions) {
  return decisions.plan_of(origin).fused && decisions.request.goal == Goal::kGradients;
}

std::vector<Operand> list_operands(const Graph& graph, const Region& region,
                                   const Decisions& decisions) {
  const MicroBatch batch = decisions.micro_batch;
  std::vector<Operand> operands;
  operands.reserve(region.inputs.size());
  for (const ValueId id : region.inputs) {
    Operand& operand = operands.emplace_back(
        Operand{Operand::Kind::kValue, id, engine_shape(graph.type(id), batch)});
    // A matmul sums down the rows of its operands, and would transpose a weight in every forward
    // call. The host does so once, unless that leaves rows of a width that is slow.
    const Parameter* weight = graph.weight(id);
    operand.transposed = weight != nullptr && is_large(*weight) && weight->shape.rows() % 64 == 0 &&
                         !region.origin.backward;
    if (operand.transposed) operand.shape = {1, weight->shape.cols(), 1, weight->shape.rows()};
  }
  std::set<Softmax> masks;
  int64_t products = 0;
  for (const int index : region.nodes) {
    const Node& node = graph.nodes()[index];
    const auto* softmax = std::get_if<Softmax>(&node.op);
    if (softmax != nullptr && masks.insert(*softmax).second) {
      const Shape shape = engine_shape(graph.type(node.inputs[0]), batch).with(1, 1);
      operands.push_back({Operand::Kind::kMask, kNoValue, shape, *softmax});
    }
    const Category category = node.traits().category;
    if (category == Category::kProjection || category == Category::kWeightGradient) ++products;
  }
  if (products > 0 && !decisions.plan_of(region.origin).host_scales) {
    operands.push_back(
        {Operand::Kind::kScales, kNoValue, {1, products, 1, tokens_of(graph, region, batch)}});
  }
  return operands;
}

// Operands lie one below the other, at column 0: on M1 and M2 a slice at any other column turns a
// magnitude above 4094 into infinity.
void put_below(Port& port, Operand operand) {
  operand.row = port.shape[1];
  port.shape = {1, operand.row + operand.shape.rows(), 1,
                std::max(port.shape.cols(), operand.shape.cols())};
  port.operands.push_back(operand);
}

// Only weights stay under that magnitude, so only they stand to the right.
Port pack(const Graph& graph, const std::vector<Operand>& operands) {
  const auto is_weight = [&](const Operand& operand) {
    return operand.kind == Operand::Kind::kValue && graph.weight(operand.value) != nullptr;
  };
  Port port{Port::Kind::kPacked, {1, 0, 1, 0}};
  for (const Operand& operand : operands) {
    if (!is_weight(operand)) put_below(port, operand);
  }
  for (Operand operand : operands) {
    if (!is_weight(operand)) continue;
    operand.col = port.shape.cols();
    port.shape = {1, std::max(port.shape[1], operand.shape.rows()), 1,
                  operand.col + round_up(operand.shape.cols(), 64)};
    port.operands.push_back(operand);
  }
  return port;
}

}  // namespace

Shape engine_shape(const Type& type, MicroBatch batch) {
  const Shape& shape = type.shape;
  switch (type.kind) {
    case Kind::kIds:
    case Kind::kActivation:
    case Kind::kLogits: return {1, shape[0], 1, batch.tokens_of(type)};
    case Kind::kScores: return {1, shape[0] * batch.rows, batch.seq * shape[1], batch.seq};
    case Kind::kKeyMask: return {1, 1, batch.tokens() * shape[0], shape[1]};
    case Kind::kTable: return {1, 1, shape[0], shape[1]};
    case Kind::kCache: return {1, shape[0] * batch.rows, shape[1], shape[2]};
    case Kind::kMatrix:
    case Kind::kTokenTable:
    case Kind::kPerChannel: break;
  }
  return {1, shape.rows(), 1, shape.cols()};
}

int64_t tokens_of(const Graph& graph, const Region& region, MicroBatch batch) {
  return batch.tokens_of(graph.type(graph.nodes()[region.nodes.front()].inputs[0]));
}

std::vector<Port> input_ports(const Graph& graph, const Region& region,
                              const Decisions& decisions) {
  const std::vector<Operand> operands = list_operands(graph, region, decisions);
  if (decisions.plan_of(region.origin).packed) return {pack(graph, operands)};
  std::vector<Port> ports;
  // One stack takes what has few rows, and the other what has few columns.
  Port wide{Port::Kind::kStack, {1, 0, 1, 0}}, tall = wide;
  for (const Operand& operand : operands) {
    const bool is_value = operand.kind == Operand::Kind::kValue;
    const Parameter* weight = is_value ? graph.weight(operand.value) : nullptr;
    const bool is_small = weight != nullptr ? !is_large(*weight)
                          : is_value        ? is_narrow(graph, operand.value, decisions)
                                            : operand.kind == Operand::Kind::kScales;
    if (is_small && stacks(region.origin, decisions)) {
      put_below(weight != nullptr && weight->role == Role::kAdapterB ? tall : wide, operand);
    } else {
      ports.push_back({Port::Kind::kOwn, operand.shape, {operand}});
    }
  }
  for (const Port& stack : {wide, tall}) {
    if (!stack.operands.empty()) ports.push_back(stack);
  }
  return ports;
}

bool is_large(const Parameter& weight) {
  return weight.role == Role::kProjection || weight.role == Role::kTokenTable;
}

bool is_narrow(const Graph& graph, ValueId id, const Decisions& decisions) {
  const auto feeds_adapter = [&](const Node& reader) {
    return is<Linear>(reader.op) && graph.weight(reader.inputs[1])->role == Role::kAdapterB;
  };
  const Node& maker = graph.maker(id);
  return maker.on_engine && stacks(maker.origin, decisions) &&
         (is<Rms>(maker.op) || graph.any_reader(id, feeds_adapter));
}

}  // namespace propane::compiler
