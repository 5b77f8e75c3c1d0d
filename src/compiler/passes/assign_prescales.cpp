// Chooses the power of two by which the engine holds each value, so that it fits fp16 and the
// engine's sums. Only the rounding changes, and the host always holds the true values.
//   Matrices, and the logits' gradient, are small: they are held kPrescale times too large.
//   A residual stream that norms add to, as Gemma's do, has a bound that follows from their gains.
//   Where that bound passes fp16, the stream and those gains are held smaller, and the stream's
//   gradient is held as much larger. The norms that read the stream cancel the factor.
#include <algorithm>
#include <cmath>

#include "compiler/ane/scaling.h"
#include "compiler/passes/passes.h"

namespace propane::compiler {

namespace {

using namespace graph;

// The factors are few, so that layers still share their programs.
float factor_to_fit(double bound) {
  float factor = 1;
  while (bound * factor > kSafeForwardSum && factor > 0x1p-60F) factor /= 16;
  return factor;
}

bool is_small(const Graph& graph, ValueId id) {
  const Type& type = graph.type(id);
  const bool small = graph.weight(id) != nullptr ? type.kind != Kind::kPerChannel
                                                 : type.kind == Kind::kLogits && type.gradient;
  return small && graph.any_reader(id, [](const Node& reader) { return reader.on_engine; });
}

// It is 0 where nothing is known. A gain's bound is that of the norm which it scales.
double bound_of(const Node& node, const std::vector<double>& bounds, const Peaks& peaks) {
  if (const auto* weight = std::get_if<Weight>(&node.op)) {
    const Parameter& parameter = weight->parameter;
    const auto peak = peaks.find(parameter.name);
    if (peak == peaks.end()) return 0;
    const auto width = static_cast<double>(parameter.shape.cols());
    return peak->second * (parameter.role == Role::kGain ? std::sqrt(width) : 1);
  }
  const auto input = [&](int index) { return bounds[node.inputs[index]]; };
  if (const auto* scale = std::get_if<Scale>(&node.op)) return std::abs(scale->factor) * input(0);
  if (is<Embedding>(node.op)) return input(0);
  if (is<RmsNorm>(node.op)) return input(1);
  return is<Add>(node.op) ? input(0) + input(1) : 0;
}

}  // namespace

void assign_prescales(Unit& unit) {
  if (!unit.decisions.request.scaling || !unit.decisions.uses_engine()) return;
  Graph& graph = unit.graph;
  std::vector<double> bounds(graph.value_count());
  for (const Node& node : graph.nodes()) {
    if (node.outputs.empty()) continue;
    const auto prescale = [&](ValueId id) { return graph.type(id).prescale; };
    Type& result = graph.type(node.outputs[0]);
    if (is<RmsNormGrad>(node.op)) {
      result.prescale = 1 / prescale(node.inputs[0]);
      graph.type(node.outputs[1]).prescale = prescale(node.inputs[2]);
    } else if (result.gradient && (is<Add>(node.op) || is<Scale>(node.op))) {
      result.prescale = std::min(prescale(node.inputs.front()), prescale(node.inputs.back()));
    } else {
      bounds[node.outputs[0]] = bound_of(node, bounds, unit.decisions.request.peaks);
      result.prescale = factor_to_fit(bounds[node.outputs[0]]);
    }
    for (const ValueId id : node.outputs) {
      if (is_small(graph, id)) graph.type(id).prescale = kPrescale;
    }
  }
}

}  // namespace propane::compiler
