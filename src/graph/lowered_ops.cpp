#include "graph/lowered_ops.h"

#include <fmt/format.h>

#include "graph/type_rules.h"

namespace propane::graph {

using enum Kind;

Types Scores::types(const Types& in) const {
  require(in.size() == 2, "values like q and k");
  const int64_t queries = Attention{head_dim}.types({in[0], in[1], in[1]})[0].channels();
  return {{kScores, {in[1].channels() / head_dim, queries / in[1].channels()}}};
}
std::string Scores::attributes() const {
  return fmt::format("heads of {}, times {}", head_dim, factor);
}
int64_t Scores::multiplies(const Types& in, int64_t seq) { return seq * in[0].channels(); }

Types Softmax::types(const Types& in) const {
  require(has_kinds(in, {kScores}) && in[0].shape[1] == group, "scores");
  return in;
}

Types SoftmaxGrad::types(const Types& in) {
  require(has_kinds(in, {kScores, kScores}) && in[0].is_like(in[1]), "scores twice");
  return {in[0]};
}

Types MixKeys::types(const Types& in) {
  require(has_kinds(in, {kScores, kActivation}), "scores and an activation");
  return {activation(in[1].channels() * in[0].shape[1])};
}
std::string MixKeys::attributes() const { return fmt::format("times {}", factor); }
int64_t MixKeys::multiplies(const Types& in, int64_t seq) { return seq * types(in)[0].channels(); }

Types MixQueries::types(const Types& in) {
  require(has_kinds(in, {kScores, kActivation}), "scores and an activation");
  return {activation(in[1].channels() / in[0].shape[1])};
}
std::string MixQueries::attributes() const { return fmt::format("times {}", factor); }
int64_t MixQueries::multiplies(const Types& in, int64_t seq) { return seq * in[1].channels(); }

Types Rms::types(const Types& in) const {
  require(same_type(in, 1)[0].channels() % width == 0, "whole groups");
  return {activation(in[0].channels() / width)};
}
std::string Rms::attributes() const {
  return fmt::format("groups of {}, epsilon {}", width, epsilon);
}

Types SwiGluSlopes::types(const Types& in) {
  return {same_type(in, 2)[0], activation(2 * in[0].channels())};
}

Types ApplySlopes::types(const Types& in) {
  require(has_kinds(in, {kActivation, kActivation}) && in[0].channels() == 2 * in[1].channels(),
          "[tokens, 2 * c] [tokens, c]");
  return {in[1], in[1]};
}

Types RowScaledWeightGrad::types(const Types& in) {
  return {LinearWeightGrad::types(in)[0], {kPerChannel, {in[0].channels()}}};
}

Types UnitTokens::types(const Types& in) { return {same_type(in, 1)[0], activation(1)}; }

Types ScaleTokens::types(const Types& in) {
  require(has_kinds(in, {kActivation, kActivation}) && in[1].channels() == 1,
          "[tokens, c] [tokens, 1]");
  return {in[0]};
}

std::string CachedAttention::attributes() const {
  return fmt::format("{}, cache {}", of.attributes(), cache);
}

Types CacheAppend::types(const Types& in) {
  require(has_kinds(in, {kActivation}), "an activation");
  return {};
}
std::string CacheAppend::attributes() const { return fmt::to_string(cache); }

Types CacheHistory::types(const Types& in) const {
  require(has_kinds(in, {kIds}), "ids");
  return {{kTable, shape}};
}
std::string CacheHistory::attributes() const { return fmt::to_string(cache); }

Types Cache::types(const Types& in) const {
  require(in.empty(), "nothing");
  return {{kCache, shape}};
}
std::string Cache::attributes() const { return fmt::to_string(cache); }

Types CacheMask::types(const Types& in) const {
  require(has_kinds(in, {kIds}), "ids");
  return {group > 0 ? Type{kKeyMask, {group, capacity}} : Type{kTable, {1, capacity}}};
}

Types AttentionBesideCache::types(const Types& in) const {
  require(in.size() == 5 &&
              in[3].is_like(
                  {kCache, {2 * in[1].channels() / of.head_dim, in[4].channels(), of.head_dim}}),
          "q, k, v, [2 * key heads, capacity, head_dim] and a mask of that capacity");
  return {of.types({in[0], in[1], in[2]})[0], activation(2 * in[1].channels())};
}
int64_t AttentionBesideCache::multiplies(const Types& in, int64_t seq) {
  return Attention::multiplies(in, seq + in[4].channels());
}

Types RopeFactors::types(const Types& in) const {
  require(has_kinds(in, {kIds}), "ids");
  return {activation(2 * rope.head_dim)};
}

Types Rotate::types(const Types& in) {
  require(has_kinds(in, {kActivation, kActivation}) && 2 * in[0].channels() % in[1].channels() == 0,
          "[tokens, heads * d] [tokens, 2 * d]");
  return {in[0]};
}

Types TapGates::types(const Types& in) const {
  require(has_kinds(in, {kIds}), "ids");
  return {activation(taps)};
}

}  // namespace propane::graph
