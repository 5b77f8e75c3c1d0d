#include "compiler/placement.h"

#include <algorithm>

namespace propane::compiler {

using namespace graph;

bool Placement::on_engine(const Graph& graph, const Node& node) const {
  const Op& op = node.op;
  const Plan plan = plan_of(node);
  // The engine has no gather or scatter, and its softmax fails on rows as long as a vocabulary.
  if (plan == Plan::kHost || node.origin.call == 0 ||
      is<Input, Weight, Accumulate, Embedding, EmbeddingGrad, CrossEntropy, CrossEntropyGrad>(op)) {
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
