// Orders a graph's work, and gathers the engine's share into regions of one program each. Work that
// only the optimizer waits for is put after the next region, so that the two overlap.
#include <algorithm>

#include "target/chip.h"

#include "compiler/passes/passes.h"
#include "compiler/placement.h"

namespace propane::compiler {

using namespace graph;

namespace {

bool holds(const std::vector<int>& items, int item) {
  return std::ranges::find(items, item) != items.end();
}

Region region_of(const Graph& graph, const Decisions& decisions, std::vector<int> nodes) {
  Region region{std::move(nodes)};
  region.origin = graph.nodes()[region.nodes.front()].origin;
  const auto outside = [&](int node) { return !std::ranges::binary_search(region.nodes, node); };
  for (const int index : region.nodes) {
    const Node& node = graph.nodes()[index];
    for (const ValueId id : node.inputs) {
      if (is_baked(graph, id, decisions)) continue;
      if (outside(graph.producer(id)) && !holds(region.inputs, id)) region.inputs.push_back(id);
    }
    for (const ValueId id : node.outputs) {
      if (id == graph.result || std::ranges::any_of(graph.readers(id), outside)) {
        region.outputs.push_back(id);
      }
    }
  }
  return region;
}

bool may_share_program(Origin a, Origin b, const Decisions& decisions) {
  const Plan plan = decisions.plan_of(a);
  const int64_t calls = plan.baked && plan.fused ? decisions.layers_per_program : 1;
  return a.backward == b.backward && a.role == b.role && a.call / calls == b.call / calls;
}

bool fits(const Graph& graph, const Decisions& decisions, const Region& region) {
  const auto projections = std::ranges::count_if(region.nodes, [&](int index) {
    return graph.nodes()[index].traits().category == Category::kProjection;
  });
  if (projections > 1 && !decisions.plan_of(region.origin).fused) return false;
  const auto wide_outputs = std::ranges::count_if(
      region.outputs, [&](ValueId id) { return !is_narrow(graph, id, decisions); });
  // The monitor is one more output.
  return std::ssize(input_ports(graph, region, decisions)) <= target::kMaxPorts &&
         wide_outputs + 1 <= target::kMaxPorts;
}

// A shorter run may need more ports than a longer one, so the search starts from the whole.
Region longest_region(const Graph& graph, const Decisions& decisions, std::vector<int> nodes) {
  for (;; nodes.pop_back()) {
    Region region = region_of(graph, decisions, nodes);
    if (nodes.size() == 1 || fits(graph, decisions, region)) return region;
  }
}

bool only_feeds_gradients(const Graph& graph, const Node& node) {
  return std::ranges::all_of(node.outputs, [&](ValueId id) {
    const std::vector<int>& readers = graph.readers(id);
    return readers.size() == 1 && is<Accumulate>(graph.nodes()[readers[0]].op);
  });
}

}  // namespace

void partition(Unit& unit) {
  const Graph& graph = unit.graph;
  const Decisions& decisions = unit.decisions;
  const std::vector<Node>& nodes = graph.nodes();
  int last_on_engine = -1;
  for (int i = 0; i < std::ssize(nodes); ++i) {
    if (nodes[i].on_engine) last_on_engine = i;
  }

  std::vector<Stage>& stages = unit.stages;
  std::vector<int> open, deferred;
  const auto close = [&] {
    while (!open.empty()) {
      const Region region = longest_region(graph, decisions, open);
      stages.emplace_back(EngineStage{region});
      std::vector<int> later;
      for (const int index : deferred) {
        const bool waits = std::ranges::any_of(nodes[index].inputs, [&](ValueId id) {
          return holds(open, graph.producer(id)) || holds(later, graph.producer(id));
        });
        waits ? later.push_back(index) : static_cast<void>(stages.emplace_back(index));
      }
      deferred = std::move(later);
      open.erase(open.begin(), open.begin() + std::ssize(region.nodes));
    }
  };

  for (int i = 0; i < std::ssize(nodes); ++i) {
    if (nodes[i].traits().category == Category::kSource) continue;
    if (nodes[i].on_engine) {
      if (!open.empty() && !may_share_program(nodes[open[0]].origin, nodes[i].origin, decisions))
        close();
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
}

}  // namespace propane::compiler
