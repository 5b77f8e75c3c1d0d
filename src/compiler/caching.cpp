#include "compiler/caching.h"

#include <map>
#include <utility>

#include "base/error.h"

namespace propane::compiler {

using namespace graph;

std::vector<Shape> cache_shapes(const Graph& graph, int64_t capacity) {
  std::vector<Shape> shapes;
  for (const Node& node : graph.nodes()) {
    if (const auto* attention = std::get_if<Attention>(&node.op)) {
      const int64_t key_heads = graph.shape(node.inputs[1]).cols() / attention->head_dim;
      shapes.push_back({2 * key_heads, capacity, attention->head_dim});
    }
  }
  return shapes;
}

Graph use_cache(const Graph& graph, const Placement& placement, const Options& options) {
  const std::vector<Shape> shapes = cache_shapes(graph, options.cache_capacity);
  PROPANE_CHECK(!shapes.empty() && options.rows == 1, "a cache needs attention, and one row");
  Value mask, latest;
  std::map<std::vector<float>, Value> factors;
  std::vector<std::pair<int, ValueId>> entries;
  int layers = 0;

  // These go first, so that they part no two layers. Any that nothing reads are dropped later.
  const auto prepare = [&](Value ids) {
    mask = emit(CacheMask{options.cache_capacity}, {ids});
    for (const Node& node : graph.nodes()) {
      const auto* rope = std::get_if<Rope>(&node.op);
      if (rope != nullptr && !factors.contains(rope->frequencies())) {
        factors[rope->frequencies()] = emit(RopeFactors{*rope}, {ids});
      }
    }
    return ids;
  };
  Graph cached = rebuild(graph, [&](Graph& into, const Node& node, const Values& in) -> Values {
    if (is<Input>(node.op)) return {prepare(into.add(node.op)[0])};
    const auto* rope = std::get_if<Rope>(&node.op);
    if (rope != nullptr && placement.on_engine(graph, node)) {
      return {emit(Rotate{}, {in[0], factors.at(rope->frequencies())})};
    }
    if (!is<Attention>(node.op)) return into.add(node.op, in);

    const int layer = layers++;
    const Shape& shape = shapes[layer];
    if (!placement.on_engine(graph, node)) {
      latest = emit(CachedAttention{shape[2], layer}, in);
      return {latest};
    }
    const Value cache =
        into.add(Input{Input::Kind::kCache, shape[2], layer, shape[0], shape[1]})[0];
    const Values out = into.add(AttentionBesideCache{}, {in[0], in[1], in[2], cache, mask});
    entries.emplace_back(layer, out[1].id);
    latest = out[1];
    return {out[0]};
  });

  cached.set_origin({});  // The embedding's, which is always on the host.
  for (const auto& [layer, id] : entries) cached.add(CacheAppend{layer}, {Value{&cached, id}});
  if (options.goal == Goal::kCache) cached.result = latest.id;
  return cached;
}

}  // namespace propane::compiler
