#include "graph/ops.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "base/error.h"
#include "graph/graph.h"

namespace propane::graph {
namespace {

Shape activation(int64_t channels) { return {kTokens, channels}; }

// Sizes from users are checked where they are read, so a mismatch here is a bug.
void require(bool holds, std::string_view op, const Shapes& in, std::string_view need) {
  if (holds) return;
  std::string got;
  for (const Shape& shape : in) got += " " + shape.str();
  PROPANE_BUG("{}: got{}, need {}", op, got, need);
}

bool are_activations(const Shapes& in, size_t count) {
  return in.size() == count && std::ranges::all_of(in, is_activation);
}

bool is_matrix(const Shape& shape) { return shape.rank() == 2 && shape[0] > 0; }

// The rule of an op that takes `count` activations of one shape and gives another.
Shapes same_shape(std::string_view op, const Shapes& in, size_t count) {
  require(are_activations(in, count) && std::ranges::count(in, in[0]) == std::ssize(in), op, in,
          "activations of one shape");
  return {in[0]};
}

// Rises from 0 at the pair that turns high_turns times to 1 at the pair that turns low_turns times.
double yarn_ramp(const Rope& rope, double pair) {
  const RopeScaling& scaling = rope.scaling;
  const auto width = static_cast<double>(rope.head_dim);
  const auto pair_that_turns = [&](double turns) {
    const double wavelength = static_cast<double>(scaling.original_positions) / turns;
    return width / 2 * std::log(wavelength / (2 * std::numbers::pi)) / std::log(rope.base);
  };
  double first = pair_that_turns(scaling.high_turns), last = pair_that_turns(scaling.low_turns);
  // The bound on `last` is the head's width and not its number of pairs, as in transformers.
  first = std::max(scaling.truncate ? std::floor(first) : first, 0.0);
  last = std::min(scaling.truncate ? std::ceil(last) : last, width - 1);
  return (pair - first) / (last == first ? 0.001 : last - first);
}

}  // namespace

Shapes Input::shapes(const Shapes& in) const {
  require(in.empty(), kName, in, "nothing");
  return {kind == Kind::kCache ? Shape{heads, capacity, channels} : activation(channels)};
}

Shapes Weight::shapes(const Shapes& in) const {
  require(in.empty(), kName, in, "nothing");
  return {shape};
}

Shapes Positions::shapes(const Shapes& in) { return same_shape(kName, in, 1); }

Shapes FindIds::shapes(const Shapes& in) { return same_shape(kName, in, 1); }

Shapes Embedding::shapes(const Shapes& in) {
  require(in.size() == 2 && is_matrix(in[0]) && in[1] == activation(1), kName, in, "[v, c] [t, 1]");
  return {activation(in[0].cols())};
}

Values Embedding::gradient(const Values& in, const Values& /*out*/, const Values& d_out) {
  return {emit(EmbeddingGrad{in[0].shape()[0]}, {in[1], d_out[0]}), {}};
}

Shapes EmbeddingGrad::shapes(const Shapes& in) const {
  require(are_activations(in, 2), kName, in, "[t, 1] [t, c]");
  return {Shape{vocabulary, in[1].cols()}};
}

Shapes Linear::shapes(const Shapes& in) {
  require(in.size() == 2 && is_matrix(in[1]) && in[0] == activation(in[1][1]), kName, in,
          "[t, k] [n, k]");
  return {activation(in[1][0])};
}

Values Linear::gradient(const Values& in, const Values& /*out*/, const Values& d_out) {
  return {emit(LinearInputGrad{}, {d_out[0], in[1]}), emit(LinearWeightGrad{}, {d_out[0], in[0]})};
}

Shapes LinearInputGrad::shapes(const Shapes& in) {
  require(in.size() == 2 && is_matrix(in[1]) && in[0] == activation(in[1][0]), kName, in,
          "[t, n] [n, k]");
  return {activation(in[1][1])};
}

Shapes LinearWeightGrad::shapes(const Shapes& in) {
  require(are_activations(in, 2), kName, in, "[t, n] [t, k]");
  return {Shape{in[0].cols(), in[1].cols()}};
}

Shapes RmsNorm::shapes(const Shapes& in) {
  require(in.size() == 2 && is_activation(in[0]) && in[1].rank() == 1 && in[0][1] % in[1][0] == 0,
          kName, in, "[t, groups * c] [c]");
  return {in[0]};
}

Values RmsNorm::gradient(const Values& in, const Values& /*out*/, const Values& d_out) const {
  return in[0].graph->add(RmsNormGrad{epsilon}, {in[0], in[1], d_out[0]});
}

Shapes RmsNormGrad::shapes(const Shapes& in) {
  require(in.size() == 3 && in[0] == in[2], kName, in, "[t, c] [g] [t, c]");
  return {in[0], in[1]};
}

std::vector<float> Rope::frequencies() const {
  std::vector<float> result(head_dim / 2);
  for (size_t i = 0; i < result.size(); ++i) {
    const double exponent = static_cast<double>(2 * i) / static_cast<double>(head_dim);
    const double frequency = std::pow(base, -exponent);
    const double turns =
        frequency * static_cast<double>(scaling.original_positions) / (2 * std::numbers::pi);
    const double blend =
        scaling.blend == RopeScaling::Blend::kYarn
            ? 1 - yarn_ramp(*this, static_cast<double>(i))
            : (turns - scaling.low_turns) / (scaling.high_turns - scaling.low_turns);
    const double kept = std::clamp(blend, 0.0, 1.0);
    result[i] = static_cast<float>(frequency * (kept + (1 - kept) / scaling.factor));
  }
  return result;
}

Shapes Rope::shapes(const Shapes& in) const {
  require(are_activations(in, 1) && head_dim % 2 == 0 && in[0].cols() % head_dim == 0, kName, in,
          "whole heads of an even size");
  return {in[0]};
}

Values Rope::gradient(const Values& /*in*/, const Values& /*out*/, const Values& d_out) const {
  return {emit(Rope{head_dim, base, !inverse, scaling}, d_out)};
}

Shapes Attention::shapes(const Shapes& in) const {
  require(are_activations(in, 3) && in[1] == in[2] && in[1].cols() % head_dim == 0 &&
              in[0].cols() % in[1].cols() == 0,
          kName, in, "[t, g * h * d] [t, h * d] [t, h * d]");
  return {in[0]};
}

Values Attention::gradient(const Values& in, const Values& /*out*/, const Values& d_out) const {
  return in[0].graph->add(AttentionGrad{head_dim}, {in[0], in[1], in[2], d_out[0]});
}

Shapes AttentionGrad::shapes(const Shapes& in) {
  require(are_activations(in, 4) && in[0] == in[3], kName, in, "q, k, v and a dy like q");
  return {in[0], in[1], in[2]};
}

Shapes SwiGlu::shapes(const Shapes& in) { return same_shape(kName, in, 2); }

Values SwiGlu::gradient(const Values& in, const Values& /*out*/, const Values& d_out) {
  return in[0].graph->add(SwiGluGrad{}, {in[0], in[1], d_out[0]});
}

Shapes SwiGluGrad::shapes(const Shapes& in) {
  require(are_activations(in, 3) && in[0] == in[1] && in[0] == in[2], kName, in, "[t, c] thrice");
  return {in[0], in[1]};
}

Shapes Gelu::shapes(const Shapes& in) { return same_shape(kName, in, 1); }

Values Gelu::gradient(const Values& in, const Values& /*out*/, const Values& d_out) {
  return {emit(GeluGrad{}, {in[0], d_out[0]})};
}

Shapes GeluGrad::shapes(const Shapes& in) { return same_shape(kName, in, 2); }

Shapes Center::shapes(const Shapes& in) { return same_shape(kName, in, 1); }

Values Center::gradient(const Values& /*in*/, const Values& /*out*/, const Values& d_out) {
  return {emit(Center{}, d_out)};
}

Shapes Bias::shapes(const Shapes& in) {
  require(in.size() == 2 && is_activation(in[0]) && in[1] == Shape{in[0].cols()}, kName, in,
          "[t, c] [c]");
  return {in[0]};
}

Values Bias::gradient(const Values& /*in*/, const Values& /*out*/, const Values& d_out) {
  return {d_out[0], emit(BiasGrad{}, d_out)};
}

Shapes BiasGrad::shapes(const Shapes& in) { return {Shape{same_shape(kName, in, 1)[0].cols()}}; }

Shapes Add::shapes(const Shapes& in) { return same_shape(kName, in, 2); }

Values Add::gradient(const Values& /*in*/, const Values& /*out*/, const Values& d_out) {
  return {d_out[0], d_out[0]};
}

Shapes Scale::shapes(const Shapes& in) { return same_shape(kName, in, 1); }

Values Scale::gradient(const Values& /*in*/, const Values& /*out*/, const Values& d_out) const {
  return {emit(*this, d_out)};
}

Shapes Split::shapes(const Shapes& in) const {
  require(are_activations(in, 1) && std::reduce(widths.begin(), widths.end()) == in[0].cols(),
          kName, in, "as many channels as the parts have");
  Shapes parts;
  for (const int64_t width : widths) parts.push_back(activation(width));
  return parts;
}

Values Split::gradient(const Values& /*in*/, const Values& out, const Values& d_out) {
  Values parts = d_out;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (!parts[i]) parts[i] = emit(Scale{0}, {out[i]});
  }
  return {emit(Concat{}, parts)};
}

Shapes Concat::shapes(const Shapes& in) {
  require(!in.empty() && are_activations(in, in.size()), kName, in, "activations");
  int64_t channels = 0;
  for (const Shape& part : in) channels += part.cols();
  return {activation(channels)};
}

Values Concat::gradient(const Values& in, const Values& /*out*/, const Values& d_out) {
  Split split;
  for (const Value& part : in) split.widths.push_back(part.channels());
  return in[0].graph->add(split, d_out);
}

Shapes AddChannels::shapes(const Shapes& in) const {
  require(are_activations(in, 2) && in[1].cols() == std::ssize(channels) &&
              std::ranges::max(channels) < in[0].cols(),
          kName, in, "[t, c] [t, some of c]");
  return {in[0]};
}

Values AddChannels::gradient(const Values& /*in*/, const Values& /*out*/,
                             const Values& d_out) const {
  return {d_out[0], emit(TakeChannels{channels}, d_out)};
}

Shapes TakeChannels::shapes(const Shapes& in) const {
  require(are_activations(in, 1), kName, in, "[t, c]");
  return {activation(std::ssize(channels))};
}

Shapes CrossEntropy::shapes(const Shapes& in) {
  require(are_activations(in, 2) && in[1] == activation(1), kName, in, "[t, v] [t, 1]");
  return {activation(1), activation(1)};
}

Values CrossEntropy::gradient(const Values& in, const Values& out, const Values& /*d_out*/) {
  return {emit(CrossEntropyGrad{}, {in[0], in[1], out[1]}), {}};
}

Shapes CrossEntropyGrad::shapes(const Shapes& in) {
  require(are_activations(in, 3), kName, in, "[t, v] [t, 1] [t, 1]");
  return {in[0]};
}

Shapes Accumulate::shapes(const Shapes& in) {
  require(in.size() == 1 && in[0][0] > 0, kName, in, "a weight's shape");
  return {};
}

Shapes Scores::shapes(const Shapes& in) const {
  require(are_activations(in, 2) && in[1].cols() % head_dim == 0 && in[0][1] % in[1][1] == 0, kName,
          in, "[t, g * h * d] [t, h * d]");
  return {Shape{kTokens, in[1].cols() / head_dim, in[0].cols() / in[1].cols(), kKeys}};
}

Shapes CausalSoftmax::shapes(const Shapes& in) const {
  require(in.size() == 1 && is_scores(in[0]) && in[0][2] == group, kName, in, "scores");
  return {in[0]};
}

Shapes SoftmaxGrad::shapes(const Shapes& in) {
  require(in.size() == 2 && is_scores(in[0]) && in[0] == in[1], kName, in, "scores twice");
  return {in[0]};
}

Shapes MixKeys::shapes(const Shapes& in) {
  require(in.size() == 2 && is_scores(in[0]) && is_activation(in[1]), kName, in, "scores, [t, c]");
  return {activation(in[1].cols() * in[0][2])};
}

Shapes MixQueries::shapes(const Shapes& in) {
  require(in.size() == 2 && is_scores(in[0]) && is_activation(in[1]), kName, in, "scores, [t, c]");
  return {activation(in[1].cols() / in[0][2])};
}

Shapes CachedAttention::shapes(const Shapes& in) const { return Attention{head_dim}.shapes(in); }

Shapes CacheMask::shapes(const Shapes& in) const {
  require(are_activations(in, 1), kName, in, "[t, 1]");
  return {Shape{capacity}};
}

Shapes AttentionBesideCache::shapes(const Shapes& in) {
  require(in.size() == 5 && is_cache(in[3]) && in[3][0] * in[3][2] == 2 * in[1].cols() &&
              in[4] == Shape{in[3][1]},
          kName, in, "q, k, v, [2 * key heads, capacity, head_dim] [capacity]");
  return {Attention{in[3][2]}.shapes({in[0], in[1], in[2]})[0], activation(2 * in[1].cols())};
}

Shapes CacheAppend::shapes(const Shapes& in) {
  require(are_activations(in, 1), kName, in, "[t, 2 * c]");
  return {};
}

Shapes RopeFactors::shapes(const Shapes& in) const {
  require(are_activations(in, 1), kName, in, "[t, 1]");
  return {activation(2 * rope.head_dim)};
}

Shapes Rotate::shapes(const Shapes& in) {
  require(are_activations(in, 2) && 2 * in[0].cols() % in[1].cols() == 0, kName, in,
          "[t, heads * d] [t, 2 * d]");
  return {in[0]};
}

std::string_view name_of(const Op& op) {
  return std::visit([](const auto& kind) { return kind.kName; }, op);
}

}  // namespace propane::graph
