// Graphs as text, for people and for tests.
#pragma once

#include <string>

#include "graph/graph.h"

namespace propane::graph {

// "d logits[tokens, 256] bf16 x16". The dtype and the prescale are left out if they are fp32 and 1.
std::string print(const Type& type);
// "rms_norm{epsilon 1e-05}"
std::string print(const Op& op);
// "%3: [tokens, 8] = linear %1 %2"
std::string print(const Graph& graph, const Node& node);
// A line for each node, under a heading for each call of a block.
std::string print(const Graph& graph);

}  // namespace propane::graph
