// Reverse-mode differentiation, from graph to graph.
#pragma once

#include "graph/graph.h"

namespace propane::graph {

// From logits to each token's cross-entropy.
Graph attach_loss(Graph graph);

// Appends the backward pass of the summed loss, with an Accumulate for every use of a trained
// weight. What only frozen weights needed is left dead.
Graph differentiate(Graph graph);

}  // namespace propane::graph
