#include "compiler/partition.h"

#include <algorithm>

#include "target/chip.h"

namespace propane::compiler {

using namespace graph;

namespace {

bool holds(const std::vector<int>& items, int item) {
  return std::ranges::find(items, item) != items.end();
}

Region region_of(const Graph& graph, const Placement& placement, std::vector<int> nodes) {
  Region region{std::move(nodes)};
  const auto outside = [&](int node) { return !std::ranges::binary_search(region.nodes, node); };
  for (const int index : region.nodes) {
    const Node& node = graph.nodes()[index];
    for (const ValueId id : node.inputs) {
      if (placement.is_baked(graph, id)) continue;
      if (outside(graph.producer(id)) && !holds(region.inputs, id)) region.inputs.push_back(id);
    }
    for (const ValueId id : node.outputs) {
      if (id == graph.result || std::ranges::any_of(graph.consumers(id), outside)) {
        region.outputs.push_back(id);
      }
    }
  }
  return region;
}

template <class... Kinds>
int64_t count_of(const Graph& graph, const Region& region) {
  return std::ranges::count_if(region.nodes,
                               [&](int index) { return is<Kinds...>(graph.nodes()[index].op); });
}

// Scores of one shape share a mask.
int64_t count_masks(const Graph& graph, const Region& region) {
  std::vector<Shape> shapes;
  for (const int index : region.nodes) {
    const Node& node = graph.nodes()[index];
    if (is<CausalSoftmax>(node.op) && std::ranges::count(shapes, graph.shape(node.inputs[0])) == 0)
      shapes.push_back(graph.shape(node.inputs[0]));
  }
  return std::ssize(shapes);
}

bool fits(const Graph& graph, const Placement& placement, const Region& region) {
  const Node& last = graph.nodes()[region.nodes.back()];
  // Lowering adds masks and the weights' bounds going in, and the pressure coming out.
  const int64_t inputs = std::ssize(region.inputs) + count_masks(graph, region) + 1;
  const bool small = count_of<Linear, LinearInputGrad>(graph, region) <= 1;
  return placement.may_share_program(graph.nodes()[region.nodes.front()].origin, last.origin) &&
         inputs <= target::kMaxPorts && std::ssize(region.outputs) + 1 <= target::kMaxPorts &&
         (small || placement.plan_of(last) == Plan::kFused);
}

bool only_feeds_gradients(const Graph& graph, const Node& node) {
  return std::ranges::all_of(node.outputs, [&](ValueId id) {
    const std::vector<int>& readers = graph.consumers(id);
    return readers.size() == 1 && is<Accumulate>(graph.nodes()[readers[0]].op);
  });
}

}  // namespace

std::vector<Stage> partition(const Graph& graph, const Placement& placement) {
  const std::vector<Node>& nodes = graph.nodes();
  int last_on_engine = -1;
  for (int i = 0; i < std::ssize(nodes); ++i) {
    if (placement.on_engine(graph, nodes[i])) last_on_engine = i;
  }

  std::vector<Stage> stages;
  std::vector<int> open, deferred;
  const auto close = [&] {
    if (open.empty()) return;
    stages.emplace_back(region_of(graph, placement, open));
    std::vector<int> later;
    for (const int index : deferred) {
      const bool waits = std::ranges::any_of(nodes[index].inputs, [&](ValueId id) {
        return holds(open, graph.producer(id)) || holds(later, graph.producer(id));
      });
      waits ? later.push_back(index) : static_cast<void>(stages.emplace_back(index));
    }
    deferred = std::move(later);
    open.clear();
  };

  for (int i = 0; i < std::ssize(nodes); ++i) {
    if (is<Input, Weight>(nodes[i].op)) continue;
    if (placement.on_engine(graph, nodes[i])) {
      std::vector<int> grown = open;
      grown.push_back(i);
      if (!fits(graph, placement, region_of(graph, placement, grown))) close();
      open.push_back(i);
    } else if (i < last_on_engine && only_feeds_gradients(graph, nodes[i])) {
      deferred.push_back(i);
    } else {
      close();
      if (i > last_on_engine) {
        stages.insert(stages.end(), deferred.begin(), deferred.end());
        deferred.clear();
      }
      stages.emplace_back(i);
    }
  }
  close();
  stages.insert(stages.end(), deferred.begin(), deferred.end());
  return stages;
}

}  // namespace propane::compiler
