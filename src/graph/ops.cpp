#include "graph/ops.h"

#include <fmt/ranges.h>

#include <numeric>

#include "graph/graph.h"
#include "graph/type_rules.h"

namespace propane::graph {
namespace {

using enum Kind;

bool is_table(const Type& type) { return type.kind == kMatrix || type.kind == kTokenTable; }

// The inputs from `first` on, which are the tiles of one value.
Types tiles_of(const Types& in, size_t first) {
  require(in.size() > first && in[first].has_row_per_token(), "tiles");
  Types tiles(in.begin() + static_cast<ptrdiff_t>(first), in.end());
  require(std::ranges::count(tiles, in[first].kind, &Type::kind) == std::ssize(tiles), "tiles");
  return tiles;
}

int64_t total_channels(const Types& tiles) {
  int64_t channels = 0;
  for (const Type& tile : tiles) channels += tile.channels();
  return channels;
}

Values prepend(Values first, const Values& rest, ptrdiff_t skipped = 0) {
  first.insert(first.end(), rest.begin() + skipped, rest.end());
  return first;
}

}  // namespace

std::string Mask::str() const { return window > 0 ? fmt::format("window {}", window) : "causal"; }

Types Input::types(const Types& in) const {
  require(in.empty(), "nothing");
  const bool is_float = name == Name::kResidual || name == Name::kLossWeights;
  return {{is_float ? kActivation : kIds, {channels}, name == Name::kLossWeights, scored}};
}
std::string Input::attributes() const {
  constexpr const char* kNames[] = {"token ids", "target ids", "loss weights", "residual",
                                    "scored indices"};
  return kNames[static_cast<int>(name)];
}

Types Weight::types(const Types& in) const {
  require(in.empty(), "nothing");
  switch (parameter.role) {
    case Role::kTokenTable: return {{kTokenTable, parameter.shape}};
    case Role::kGain:
    case Role::kBias:
    case Role::kFilter: return {{kPerChannel, parameter.shape}};
    default: return {{kMatrix, parameter.shape}};
  }
}
std::string Weight::attributes() const {
  return fmt::format("{}, {}at {}", parameter.name, parameter.frozen ? "frozen " : "",
                     parameter.offset);
}

Types Positions::types(const Types& in) { return FindIds::types(in); }
std::string Positions::attributes() const { return fmt::format("below {}", count); }

Types FindIds::types(const Types& in) {
  require(has_kinds(in, {kIds}), "ids");
  return in;
}
std::string FindIds::attributes() const { return fmt::to_string(ids); }

Types Embedding::types(const Types& in) {
  require(in.size() == 2 && is_table(in[0]) && in[1].kind == kIds, "a table and ids");
  return {activation(in[0].channels())};
}
Values Embedding::gradient(const Backward& b) {
  return {emit(EmbeddingGrad{b.in[0].type().shape[0]}, {b.in[1], b.d_out[0]}), {}};
}

Types EmbeddingGrad::types(const Types& in) const {
  require(has_kinds(in, {kIds, kActivation}), "ids and an activation");
  return {{kMatrix, {rows, in[1].channels()}}};
}
std::string EmbeddingGrad::attributes() const { return fmt::format("{} rows", rows); }

Types Linear::types(const Types& in) {
  require(in.size() == 2 && is_table(in[1]) && in[0].is_like(activation(in[1].channels())),
          "[tokens, k] [n, k]");
  return {{in[1].kind == kTokenTable ? kLogits : kActivation, {in[1].shape[0]}}};
}
Values Linear::gradient(const Backward& b) {
  const Role role = b.in[1].graph->weight(b.in[1].id)->role;
  return {emit(LinearInputGrad{}, {b.d_out[0], b.in[1]}),
          emit(LinearWeightGrad{role}, {b.d_out[0], b.in[0]})};
}
int64_t Linear::multiplies(const Types& in, int64_t /*seq*/) { return in[1].shape.elements(); }

Types LinearInputGrad::types(const Types& in) {
  require(in.size() == 2 && is_table(in[1]) && in[0].has_row_per_token() &&
              in[0].channels() == in[1].shape[0],
          "[tokens, n] [n, k]");
  return {activation(in[1].channels())};
}
int64_t LinearInputGrad::multiplies(const Types& in, int64_t seq) {
  return Linear::multiplies(in, seq);
}

Types LinearWeightGrad::types(const Types& in) {
  require(in.size() == 2 && in[0].has_row_per_token() && in[1].kind == kActivation,
          "[tokens, n] [tokens, k]");
  return {{kMatrix, {in[0].channels(), in[1].channels()}}};
}
std::string LinearWeightGrad::attributes() const {
  return of == Role::kAdapterA     ? "of an adapter's A"
         : of == Role::kAdapterB   ? "of an adapter's B"
         : of == Role::kTokenTable ? "of a table"
                                   : "plain";
}
int64_t LinearWeightGrad::multiplies(const Types& in, int64_t /*seq*/) {
  return in[0].channels() * in[1].channels();
}

Types RmsNorm::types(const Types& in) {
  require(in.size() >= 2 && has_kinds({in[0], in[1]}, {kActivation, kPerChannel}) &&
              in[0].channels() % in[1].channels() == 0 &&
              (in.size() == 2 || in[2].is_like(activation(in[0].channels() / in[1].channels()))),
          "[tokens, groups * c] [c], and perhaps [tokens, groups]");
  return {in[0]};
}
Values RmsNorm::gradient(const Backward& b) const {
  return emit_all(RmsNormGrad{epsilon}, {b.in[0], b.in[1], b.d_out[0]});
}
std::string RmsNorm::attributes() const { return fmt::format("epsilon {}", epsilon); }

Types RmsNormGrad::types(const Types& in) {
  require(in.size() >= 3 && in[0].is_like(in[2]), "x, a gain and a dy like x");
  return {RmsNorm::types({in[0], in[1]})[0], in[1]};
}
std::string RmsNormGrad::attributes() const { return RmsNorm{epsilon}.attributes(); }

Types Rope::types(const Types& in) const {
  require(has_kinds(in, {kActivation}) && head_dim % 2 == 0 && in[0].channels() % head_dim == 0,
          "whole heads of an even size");
  return in;
}
Values Rope::gradient(const Backward& b) const {
  return {emit(Rope{head_dim, base, !inverse, scaling}, b.d_out)};
}
std::string Rope::attributes() const {
  return fmt::format("heads of {}, base {}{}{}", head_dim, base,
                     scaling == RopeScaling{} ? "" : ", scaled", inverse ? ", inverse" : "");
}

Types Attention::types(const Types& in) const {
  require(has_kinds(in, {kActivation, kActivation, kActivation}) && in[1].is_like(in[2]) &&
              in[1].channels() % head_dim == 0 && in[0].channels() % in[1].channels() == 0,
          "[tokens, g * h * d] [tokens, h * d] [tokens, h * d]");
  return {in[0]};
}
Values Attention::gradient(const Backward& b) const {
  return emit_all(AttentionGrad{*this}, prepend(b.in, b.d_out));
}
std::string Attention::attributes() const {
  return fmt::format("heads of {}, {}", head_dim, mask.str());
}
int64_t Attention::multiplies(const Types& in, int64_t seq) { return 2 * seq * in[0].channels(); }

Types AttentionGrad::types(const Types& in) const {
  require(in.size() == 4 && in[0].is_like(in[3]), "q, k, v and a dy like q");
  return {of.types({in[0], in[1], in[2]})[0], in[1], in[2]};
}
int64_t AttentionGrad::multiplies(const Types& in, int64_t seq) {
  return 5 * seq * in[0].channels();
}

Types ShortConv::types(const Types& in) {
  require(in.size() >= 2 && has_kinds({in[0], in[1]}, {kActivation, kPerChannel}) &&
              in[1].shape.rows() > 1 && in[1].channels() == in[0].channels(),
          "[tokens, c] [taps, c]");
  const int64_t taps = in[1].shape.rows();
  require(in.size() == 2 || (in[2].kind == kTable && in[2].channels() == in[0].channels()) ||
              in[2].is_like(activation(taps)),
          "a history [rows * (taps - 1), c] or gates [tokens, taps]");
  return {in[0]};
}
Values ShortConv::gradient(const Backward& b) {
  return emit_all(ShortConvGrad{}, prepend(b.in, b.d_out));
}

Types ShortConvGrad::types(const Types& in) {
  require(in.size() >= 3 && in[0].is_like(in[2]), "x, a filter and a dy like x");
  return {ShortConv::types({in[0], in[1]})[0], in[1]};
}

Types SwiGlu::types(const Types& in) { return same_type(in, 2); }
Values SwiGlu::gradient(const Backward& b) {
  return emit_all(SwiGluGrad{}, prepend(b.in, b.d_out));
}

Types SwiGluGrad::types(const Types& in) { return {same_type(in, 3)[0], in[1]}; }

Types Gelu::types(const Types& in) { return same_type(in, 1); }
Values Gelu::gradient(const Backward& b) const {
  return {emit(GeluGrad{*this}, {b.in[0], b.d_out[0]})};
}

Types GeluGrad::types(const Types& in) { return same_type(in, 2); }

Types ReluSquared::types(const Types& in) { return same_type(in, 1); }
Values ReluSquared::gradient(const Backward& b) {
  return {emit(ReluSquaredGrad{}, {b.in[0], b.d_out[0]})};
}

Types ReluSquaredGrad::types(const Types& in) { return same_type(in, 2); }

Types DropoutMask::types(const Types& in) const {
  require(has_kinds(in, {kIds}), "ids");
  return {activation(channels)};
}
Values DropoutMask::gradient(const Backward& /*b*/) { return {}; }
std::string DropoutMask::attributes() const {
  return fmt::format("rate {}, stream {}", rate, stream);
}

Types Center::types(const Types& in) { return same_type(in, 1); }
Values Center::gradient(const Backward& b) { return {emit(Center{}, b.d_out)}; }

Types Bias::types(const Types& in) {
  require(has_kinds(in, {kActivation, kPerChannel}) && in[0].shape == in[1].shape,
          "[tokens, c] [c]");
  return {in[0]};
}
Values Bias::gradient(const Backward& b) { return {b.d_out[0], emit(BiasGrad{}, b.d_out)}; }

Types BiasGrad::types(const Types& in) { return {{kPerChannel, same_type(in, 1)[0].shape}}; }

Types Add::types(const Types& in) { return same_type(in, 2); }
Values Add::gradient(const Backward& b) { return {b.d_out[0], b.d_out[0]}; }

Types Mul::types(const Types& in) { return same_type(in, 2); }
Values Mul::gradient(const Backward& b) { return {b.d_out[0] * b.in[1], b.d_out[0] * b.in[0]}; }

Types Scale::types(const Types& in) { return same_type(in, 1); }
Values Scale::gradient(const Backward& b) const { return {emit(*this, b.d_out)}; }
std::string Scale::attributes() const { return fmt::to_string(factor); }

Types Split::types(const Types& in) const {
  require(same_type(in, 1)[0].channels() == std::reduce(widths.begin(), widths.end()),
          "as many channels as the parts have");
  Types parts;
  for (const int64_t width : widths) parts.push_back({in[0].kind, {width}});
  return parts;
}
Values Split::gradient(const Backward& b) {
  Values parts = b.d_out;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (!parts[i]) parts[i] = emit(Scale{0}, {b.out[i]});
  }
  return {emit(Concat{}, parts)};
}
std::string Split::attributes() const { return fmt::to_string(widths); }

Types Concat::types(const Types& in) {
  return {{in.at(0).kind, {total_channels(tiles_of(in, 0))}}};
}
Values Concat::gradient(const Backward& b) {
  Split split;
  for (const Value& part : b.in) split.widths.push_back(part.channels());
  return emit_all(split, b.d_out);
}

Types AddChannels::types(const Types& in) const {
  Types tiles = tiles_of(in, 1);
  require(in[0].is_like(TakeChannels{channels}.types(tiles)[0]), "a channel of y for each index");
  return tiles;
}
Values AddChannels::gradient(const Backward& b) const {
  return prepend({emit(TakeChannels{channels}, b.d_out)}, b.d_out);
}
std::string AddChannels::attributes() const { return fmt::to_string(channels); }

Types TakeChannels::types(const Types& in) const {
  require(std::ranges::max(channels) < total_channels(tiles_of(in, 0)), "all of these channels");
  return {activation(std::ssize(channels))};
}
std::string TakeChannels::attributes() const { return fmt::to_string(channels); }

Types CrossEntropy::types(const Types& in) {
  require(tiles_of(in, 1)[0].kind == kLogits && in[0].kind == kIds, "ids and logits");
  return {activation(1), activation(1)};
}
Values CrossEntropy::gradient(const Backward& b) {
  return prepend({Value{}},
                 emit_all(CrossEntropyGrad{}, prepend({b.in[0], b.out[1], b.d_out[0]}, b.in, 1)));
}

Types CrossEntropyGrad::types(const Types& in) { return tiles_of(in, 3); }

Types Gather::types(const Types& in) {
  require(has_kinds(in, {kActivation, kIds}), "an activation and indices");
  return {in[0]};
}
Values Gather::gradient(const Backward& b) { return {emit(Scatter{}, {b.d_out[0], b.in[1]}), {}}; }

Types Accumulate::types(const Types& in) {
  require(has_kinds(in, {kMatrix}) || has_kinds(in, {kPerChannel}) ||
              has_kinds(in, {kMatrix, kPerChannel}),
          "a weight's gradient");
  return {};
}
std::string Accumulate::attributes() const { return fmt::format("at {}", offset); }

}  // namespace propane::graph
