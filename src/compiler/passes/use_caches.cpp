// Makes the graph continue sequences: each op that looks back at earlier tokens gets a cache.
//   on the host:    attention(q, k, v) -> cached_attention(q, k, v)
//   on the engine:  attention(q, k, v) -> attention_beside_cache(q, k, v, cache, mask)
//   on both:        short_conv(x, w)   -> short_conv(x, w, cache_history)
// The engine cannot scatter, and its programs know no position. So the host gives it masks, and
// appends to the caches once the programs have run.
#include <map>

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
  void prepare(const Rope& /*op*/, const Node& node, Value /*ids*/) { prepared_[&node] = {}; }
  void prepare(const Attention& op, const Node& node, Value ids) {
    const int64_t keys = graph_.type(node.inputs[1]).channels();
    const Mask mask = within_cache(op).mask;
    const bool is_uniform = mask.window == 0 && rows_ == 1;
    const int64_t group = is_uniform ? 0 : graph_.type(node.inputs[0]).channels() / keys;
    Value& shared = masks_[{group, mask}];
    if (!shared) shared = emit(CacheMask{decisions_.cache_slots, group, mask}, {ids});
    prepared_[&node] = {shared, add_cache(2 * keys / op.head_dim, op.head_dim)};
  }
  void prepare(const ShortConv& /*op*/, const Node& node, Value ids) {
    const Shape& filter = graph_.type(node.inputs[1]).shape;
    const int cache = add_cache(1, filter.cols());
    const Shape history = filter.with(0, rows_ * (filter[0] - 1));
    prepared_[&node] = {emit(CacheHistory{cache, history}, {ids}), cache};
  }
  int add_cache(int64_t heads, int64_t channels) {
    caches_.push_back({heads, decisions_.cache_slots, channels});
    return static_cast<int>(caches_.size()) - 1;
  }

  struct Prepared {
    Value given;
    int cache = -1;
    bool on_engine = false;
  };

  static Value resume(const Rope& op, const Prepared& /*with*/, const Values& in) {
    return emit(op, in);
  }
  Value resume(const Attention& op, const Prepared& with, const Values& in) {
    if (!with.on_engine) return emit(CachedAttention{within_cache(op), with.cache}, in);
    Graph& into = *in[0].graph;
    const Value slots = into.add(Cache{with.cache, caches_[with.cache]})[0];
    const Values out =
        into.add(AttentionBesideCache{within_cache(op)}, {in[0], in[1], in[2], slots, with.given});
    appended_.emplace_back(with.cache, out[1].id);
    return out[0];
  }
  Value resume(const ShortConv& op, const Prepared& with, const Values& in) {
    appended_.emplace_back(with.cache, in[0].id);
    return emit(op, {in[0], in[1], with.given});
  }

  Values rewrite(Graph& into, const Node& node, const Values& in) {
    Values out;
    visit_with<kPositional>(node.op, [&](const auto& op) {
      Prepared& with = prepared_.at(&node);
      with.on_engine = belongs_on_engine(graph_, node, decisions_);
      out = {resume(op, with, in)};
    });
    if (out.empty()) out = into.add(node.op, in);
    if (!is<Input>(node.op)) return out;
    for (const Node& later : graph_.nodes()) {
      visit_with<kPositional>(later.op, [&](const auto& op) { prepare(op, later, out[0]); });
    }
    return out;
  }

  const Graph& graph_;
  const Decisions& decisions_;
  int64_t rows_ = decisions_.micro_batch.rows;
  std::map<const Node*, Prepared> prepared_;
  std::map<std::pair<int64_t, Mask>, Value> masks_;
  std::vector<Shape> caches_;
  std::vector<std::pair<int, ValueId>> appended_;
};

}  // namespace

void use_caches(Unit& unit) {
  if (unit.decisions.cache_slots == 0) return;
  unit.graph = Caching(unit).run();
}

}  // namespace propane::compiler
