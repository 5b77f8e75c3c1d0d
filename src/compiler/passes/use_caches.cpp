// Makes the graph continue a sequence: each op that looks back at earlier tokens gets a cache.
//   on the host:    attention(q, k, v) -> cached_attention(q, k, v)
//   on the engine:  attention(q, k, v) -> attention_beside_cache(q, k, v, cache, mask);
//   cache_append on both:        short_conv(x, w)   -> short_conv(x, w, cache_history);
//   cache_append(x)
// The engine cannot scatter, and its programs know no position. So the host gives it masks and
// RoPE's factors, and appends to the caches once the programs have run.
#include <map>

#include "base/error.h"
#include "compiler/passes/passes.h"
#include "compiler/placement.h"

namespace propane::compiler {

namespace {

using namespace graph;

class Caching {
 public:
  explicit Caching(const Unit& unit) : graph_(unit.graph), decisions_(unit.decisions) {}

  Graph run() {
    Graph cached = rebuild(graph_, [&](Graph& into, const Node& node, const Values& in) {
      return rewrite(into, node, in);
    });
    cached.caches = caches_;
    cached.set_origin({});
    for (const auto& [cache, id] : appended_) cached.add(CacheAppend{cache}, {Value{&cached, id}});
    if (decisions_.request.goal == Goal::kCache) cached.result = kNoValue;
    return cached;
  }

 private:
  // A window that spans the cache hides nothing.
  [[nodiscard]] Attention within_cache(Attention op) const {
    if (op.mask.window >= decisions_.request.cache_capacity) op.mask = {};
    return op;
  }

  // What the host computes from the position goes first, so that it parts no two layers. Whatever
  // no node reads is dropped later.
  void prepare(Value ids) {
    const int64_t slots = decisions_.cache_slots;
    std::map<std::pair<int64_t, Mask>, Value> masks;
    std::map<std::vector<float>, Value> factors;
    for (const Node& node : graph_.nodes()) {
      const int cache = static_cast<int>(caches_.size());
      if (const auto* rope = std::get_if<Rope>(&node.op)) {
        Value& shared = factors[rope->frequencies()];
        if (!shared) shared = emit(RopeFactors{*rope}, {ids});
        prepared_[&node] = {shared};
      } else if (const auto* attention = std::get_if<Attention>(&node.op)) {
        const int64_t keys = graph_.type(node.inputs[1]).channels();
        const int64_t group = graph_.type(node.inputs[0]).channels() / keys;
        const Mask mask = within_cache(*attention).mask;
        Value& shared = masks[{group, mask}];
        if (!shared) shared = emit(CacheMask{slots, group, mask}, {ids});
        prepared_[&node] = {shared, cache};
        caches_.push_back({2 * keys / attention->head_dim, slots, attention->head_dim});
      } else if (is<ShortConv>(node.op)) {
        const Shape& filter = graph_.type(node.inputs[1]).shape;
        prepared_[&node] = {emit(CacheHistory{cache, filter.with(0, filter[0] - 1)}, {ids}), cache};
        caches_.push_back({1, slots, filter.cols()});
      }
    }
  }

  Values rewrite(Graph& into, const Node& node, const Values& in) {
    if (!prepared_.contains(&node)) {
      Values out = into.add(node.op, in);
      if (is<Input>(node.op)) prepare(out[0]);
      return out;
    }
    const auto [given, cache] = prepared_.at(&node);
    if (is<ShortConv>(node.op)) {
      appended_.emplace_back(cache, in[0].id);
      return into.add(node.op, {in[0], in[1], given});
    }
    const bool on_engine = belongs_on_engine(graph_, node, decisions_);
    if (is<Rope>(node.op)) {
      return on_engine ? into.add(Rotate{}, {in[0], given}) : into.add(node.op, in);
    }
    const Attention attention = within_cache(std::get<Attention>(node.op));
    if (!on_engine) return into.add(CachedAttention{attention, cache}, in);
    const Value slots = into.add(Cache{cache, caches_[cache]})[0];
    const Values out =
        into.add(AttentionBesideCache{attention}, {in[0], in[1], in[2], slots, given});
    appended_.emplace_back(cache, out[1].id);
    return {out[0]};
  }

  struct Prepared {
    Value given;
    int cache = -1;
  };

  const Graph& graph_;
  const Decisions& decisions_;
  std::map<const Node*, Prepared> prepared_;
  std::vector<Shape> caches_;
  std::vector<std::pair<int, ValueId>> appended_;
};

}  // namespace

void use_caches(Unit& unit) {
  if (unit.decisions.cache_slots == 0) return;
  PROPANE_CHECK(unit.decisions.micro_batch.rows == 1, "a cache holds one sequence");
  unit.graph = Caching(unit).run();
}

}  // namespace propane::compiler
