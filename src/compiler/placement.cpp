#include "compiler/placement.h"

#include <algorithm>

namespace propane::compiler {

using namespace graph;

int64_t layers_per_program(const Model& model, const Options& options) {
  // A backward pass needs more of each layer's values than one program could give out.
  if (options.goal == Goal::kGradients) return 1;
  if (options.baking.layers_per_program > 0) return options.baking.layers_per_program;
  // A layer is a chain of under 100 elementwise ops, and a program may be one of 2,208.
  constexpr int64_t kMostLayers = 16;
  // No limit is published. This one bounds the memory that loading a program takes.
  constexpr int64_t kMostWeights = int64_t{64} << 20;
  const int64_t layers = std::max<int64_t>(std::ssize(model.calls()) - 2, 1);
  int64_t weights = 1;
  for (const Weight& weight : model.calls()[model.calls().size() / 2].weights)
    weights += weight.frozen ? weight.shape.elements() : 0;
  const int64_t besides_head = std::max<int64_t>(options.baking.most_programs - 1, 1);
  const int64_t most =
      std::min(std::max(kMostWeights / weights, ceil_div(layers, besides_head)), kMostLayers);
  return ceil_div(layers, ceil_div(layers, most));
}

Placement::Placement(std::vector<Plan> plans, const Model& model, const Options& options)
    : plans_(std::move(plans)), options_(&options) {
  const std::vector<Call>& calls = model.calls();
  const Baking& baking = options.baking;
  const int64_t most = layers_per_program(model, options);
  for (int i = 0; i < std::ssize(calls); ++i) {
    bakes_.push_back(baking.on && !model.frozen().empty() &&
                     std::ranges::count(baking.refused_blocks, calls[i].block) == 0);
    const bool joins = i > 0 && bakes_[i] && plans_[i] == Plan::kFused &&
                       calls[i].block == calls[i - 1].block && i - leaders_.back() < most;
    leaders_.push_back(joins ? leaders_.back() : i);
  }
}

bool Placement::is_baked(const Graph& graph, ValueId id) const {
  const Node& node = graph.nodes()[graph.producer(id)];
  const auto* weight = std::get_if<Weight>(&node.op);
  return weight != nullptr && weight->frozen && bakes_[node.origin.call];
}

bool Placement::on_engine(const Graph& graph, const Node& node) const {
  const Op& op = node.op;
  const Plan plan = plan_of(node);
  // The engine has no gather or scatter, and its softmax fails on rows as long as a vocabulary.
  if (plan == Plan::kHost || node.origin.call == 0 ||
      is<Input, Weight, Accumulate, Embedding, EmbeddingGrad, AddChannels, TakeChannels,
         CrossEntropy, CrossEntropyGrad>(op)) {
    return false;
  }
  // These two follow their neighbours, so that a wide value crosses in its parts.
  if (is<Split>(op)) return on_engine(graph, graph.nodes()[graph.producer(node.inputs[0])]);
  if (is<Concat>(op)) {
    return std::ranges::any_of(graph.consumers(node.outputs[0]), [&](int index) {
      const Node& reader = graph.nodes()[index];
      return !is<Split>(reader.op) && on_engine(graph, reader);
    });
  }
  if (plan == Plan::kFused) return true;

  if (in_head(node)) return false;
  if (is<CausalSoftmax, SoftmaxGrad>(op)) return !has_host_softmax(plan);
  return !is<RmsNorm, RmsNormGrad, Center, Bias, BiasGrad, Add, Scale, LinearWeightGrad>(op);
}

}  // namespace propane::compiler
