// Chooses the power of two by which the engine holds each value, so that it fits fp16 and the
// engine's sums. Only the rounding changes, and the host always holds the true values.
//   Matrices, and the logits' gradient, are small: they are held kPrescale times too large.
//   A residual stream that norms add to, as Gemma's do, has a bound that follows from their gains.
//   Where that bound passes fp16, the stream and those gains are held smaller, and the stream's
//   gradient is held as much larger. The norms that read the stream cancel the factor.
//   A branch that adds little to a large stream has small gradients, which are held larger.
#include <algorithm>
#include <cmath>
#include <map>
#include <optional>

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

// The bounds are loose, so this leaves room: too large a factor would lower the loss scale.
float factor_to_lift(double share_of_stream) {
  float factor = 1;
  while (share_of_stream * factor < 0x1p-8 && factor < 0x1p12F) factor *= 16;
  return factor;
}

// A backward op is linear in its gradients, so it passes their factor on.
float carried_into(const Graph& graph, const Node& node) {
  std::optional<float> least;
  for (const Type& type : graph.types(node.inputs)) {
    if (type.gradient && type.kind != Kind::kLogits) {
      least = std::min(least.value_or(type.prescale), type.prescale);
    }
  }
  return least.value_or(1);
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
  if (is<Embedding>(node.op) || is<Gather>(node.op)) return input(0);
  if (is<RmsNorm>(node.op)) return input(1);
  return is<Add>(node.op) ? input(0) + input(1) : 0;
}

}  // namespace

void assign_prescales(Unit& unit) {
  if (!unit.decisions.request.scaling || !unit.decisions.uses_engine()) return;
  Graph& graph = unit.graph;
  std::vector<double> bounds(graph.value_count());
  std::map<std::string, float> lifts;  // The keys name the gains that end branches.
  for (const Node& node : graph.nodes()) {
    const double bound = bound_of(node, bounds, unit.decisions.request.peaks);
    for (const ValueId id : node.outputs) {
      Type& type = graph.type(id);
      if (!type.gradient) bounds[id] = bound;
      type.prescale = type.gradient ? carried_into(graph, node) : factor_to_fit(bound);
      if (is_small(graph, id)) type.prescale = kPrescale;
    }
    if (is<Add>(node.op) && bound > 0) {
      for (const ValueId term : node.inputs) {
        if (const Node& norm = graph.maker(term); is<RmsNorm>(norm.op)) {
          lifts[graph.weight(norm.inputs[1])->name] = factor_to_lift(bounds[term] / bound);
        }
      }
    } else if (is<RmsNormGrad>(node.op)) {
      const ValueId x = node.inputs[0];
      const auto lift = lifts.find(graph.weight(node.inputs[1])->name);
      float& prescale = graph.type(node.outputs[0]).prescale;
      if (lift != lifts.end()) prescale = lift->second;
      if (bounds[x] > 0) prescale = 1 / graph.type(x).prescale;
    }
  }
}

}  // namespace propane::compiler
