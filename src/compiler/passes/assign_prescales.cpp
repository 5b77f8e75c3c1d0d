// Chooses the power of two by which the engine holds each value, so that it fits fp16 and the
// engine's sums. Only the rounding changes, and the host always holds the true values.
//   Matrices, and the gradients of logits and of attention, are small, and are held larger.
//   A matrix that follows a norm is held no larger than lets its weights prove it in range.
//   SwiGLU's operands are held negated, which the matmul before it gives for nothing.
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
float factor_to_fit(double bound, float limit) {
  float factor = 1;
  while (bound * factor > limit && factor > 0x1p-60F) factor /= 16;
  return factor;
}

// The bounds are loose, so this leaves room: too large a factor would lower the loss scale.
float factor_to_lift(double share_of_stream) {
  float factor = 1;
  while (share_of_stream * factor < 0x1p-8 && factor < 0x1p12F) factor *= 16;
  return factor;
}

// Returns the factor by which each value is wanted, beyond any that its magnitude calls for.
std::vector<float> find_wishes(const Graph& graph) {
  std::vector<float> wishes(graph.value_count(), 1);
  const auto wish_of = [&](const Node& reader, ValueId id) -> float {
    if (!reader.on_engine) return 1;
    if (is<SwiGluSlopes>(reader.op) || is<ApplySlopes>(reader.op)) return -1;
    if (reader.traits().category == Category::kAttention && graph.type(id).gradient)
      return kPrescale;
    const bool passes_on = is<Split>(reader.op) || is<Add>(reader.op) || is<SoftmaxGrad>(reader.op);
    return passes_on ? wishes[reader.outputs[0]] : 1;
  };
  for (ValueId id = graph.value_count(); id-- > 0;) {
    const Node& maker = graph.maker(id);
    // Only these can give their result any factor.
    const bool is_free = maker.traits().is_matmul() || is<Split>(maker.op) || is<Add>(maker.op) ||
                         is<SoftmaxGrad>(maker.op);
    if (is<SwiGluSlopes>(maker.op) && id == maker.outputs[1]) wishes[id] = -1;
    if (!is_free || graph.readers(id).empty()) continue;
    const float wish = wish_of(graph.nodes()[graph.readers(id)[0]], id);
    if (!graph.any_reader(id, [&](const Node& reader) { return wish_of(reader, id) != wish; }))
      wishes[id] = wish;
  }
  return wishes;
}

// A backward op is linear in its gradients, so it passes their factor on.
float carried_into(const Graph& graph, const Node& node, const std::vector<float>& wishes) {
  std::optional<float> least;
  for (const ValueId id : node.inputs) {
    const Type& type = graph.type(id);
    const float factor = type.prescale / wishes[id];
    if (type.gradient && type.kind != Kind::kLogits)
      least = std::min(least.value_or(factor), factor);
  }
  return least.value_or(1);
}

// Returns the largest peak of the parameters that a weight is made of, or 0 if none is known.
float peak_of(const Unit& unit, const Parameter& weight) {
  const std::vector<Parameter>& all = weight.frozen ? unit.model.frozen() : unit.model.parameters();
  const Peaks& peaks = unit.decisions.request.peaks;
  float most = 0;
  for (const Parameter& p : overlapping(all, weight.offset, weight.end())) {
    if (const auto peak = peaks.find(p.name); peak != peaks.end())
      most = std::max(most, peak->second);
  }
  return most;
}

// Only then do the weights bound the residual stream.
bool ends_branches_with_norms(const Model& model) {
  const auto is_one = [](const Parameter& p) { return p.role == Role::kGain && p.ends_branch; };
  return std::ranges::any_of(model.parameters(), is_one) ||
         std::ranges::any_of(model.frozen(), is_one);
}

// It is 0 where nothing is known. A gain's bound is that of the norm which it scales.
double bound_of(const Unit& unit, const Node& node, const std::vector<double>& bounds) {
  if (const auto* weight = std::get_if<Weight>(&node.op)) {
    const Parameter& parameter = weight->parameter;
    const auto width = static_cast<double>(parameter.shape.cols());
    return peak_of(unit, parameter) * (parameter.role == Role::kGain ? std::sqrt(width) : 1);
  }
  const auto input = [&](int index) { return bounds[node.inputs[index]]; };
  if (const auto* scale = std::get_if<Scale>(&node.op)) return std::abs(scale->factor) * input(0);
  if (is<Embedding>(node.op)) return ends_branches_with_norms(unit.model) ? input(0) : 0;
  if (is<Gather>(node.op)) return input(0);
  if (is<RmsNorm>(node.op)) return input(1);
  return is<Add>(node.op) ? input(0) + input(1) : 0;
}

float prescale_of_matrix(const Graph& graph, const Node& linear,
                         const std::vector<double>& bounds) {
  const ValueId x = linear.inputs[0], weight = linear.inputs[1];
  const float most = graph.weight(weight)->role == Role::kAdapterB ? kAdapterPrescale : kPrescale;
  // The classifier's input is made as much smaller as its weights are larger.
  const float early = graph.type(linear.outputs[0]).kind == Kind::kLogits ? 1 / kPrescale : 1;
  double length = is<RmsNorm>(graph.maker(x).op) ? bounds[x] * graph.type(x).prescale : 0;
  // Then the backward pass is proved too, and a column may be this much longer than a row.
  if (is<UnitTokens>(graph.maker(x).op))
    length = std::sqrt(static_cast<double>(graph.weight(weight)->shape.rows()));
  // Whatever they meet, the weights themselves must fit.
  return most * factor_to_fit(std::max(length * early, 1.0) * bounds[weight] * most, kPlannedSum);
}

}  // namespace

void assign_prescales(Unit& unit) {
  if (!unit.decisions.request.scaling || !unit.decisions.uses_engine()) return;
  Graph& graph = unit.graph;
  std::vector<double> bounds(graph.value_count());
  std::map<std::string, float> lifts;  // The keys name the gains that end branches.
  const std::vector<float> wishes = find_wishes(graph);
  for (const Node& node : graph.nodes()) {
    const double bound = bound_of(unit, node, bounds);
    for (const ValueId id : node.outputs) {
      Type& type = graph.type(id);
      if (!type.gradient) bounds[id] = bound;
      type.prescale = wishes[id] * (type.gradient ? carried_into(graph, node, wishes)
                                                  : factor_to_fit(bound, kSafeForwardSum));
      const auto on_engine = [](const Node& reader) { return reader.on_engine; };
      if (type.kind == Kind::kLogits && type.gradient && graph.any_reader(id, on_engine))
        type.prescale = kLogitsPrescale;
      if (is<UnitTokens>(node.op)) type.prescale = 1;
    }
    if (node.on_engine && is<Linear>(node.op)) {
      graph.type(node.inputs[1]).prescale = prescale_of_matrix(graph, node, bounds);
    } else if (node.on_engine && node.traits().category == Category::kWeightGradient) {
      // The host undoes the factor for nothing, as it adds the gradient.
      graph.type(node.outputs[0]).prescale =
          graph.type(node.inputs[0]).prescale * graph.type(node.inputs[1]).prescale;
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
