#include "model/parts.h"

#include <algorithm>

namespace propane::model {

using namespace graph;

namespace {

bool trains_tokens(const Scope& s) { return s.lora && !s.lora->tokens.empty(); }

Value token_deltas(const Scope& s) {
  const Shape shape{std::ssize(s.lora->tokens), s.config.dim};
  return s.names.parameter({.name = "token_deltas", .shape = shape, .role = Role::kTokenDeltas});
}

Value adapter(const Scope& s, Role role, Value x, int64_t outputs, bool ends_branch) {
  const char* name = role == Role::kAdapterA ? "lora_A.weight" : "lora_B.weight";
  const Shape shape{outputs, x.channels()};
  return emit(Linear{}, {x, s.names.parameter({name, shape, 0, false, role, ends_branch})});
}

}  // namespace

Value Scope::parameter(Role role, const Shape& shape, bool ends_branch, bool has_outliers) const {
  const char* name = role == Role::kBias ? "bias" : "weight";
  return names.parameter({name, shape, 0, lora.has_value(), role, ends_branch, has_outliers});
}

Values linears(const Scope& s, Value x, const std::vector<std::pair<std::string, int64_t>>& each,
               LinearOptions options) {
  const auto [bias, ends_branch, has_outliers] = options;
  Values ys, lows;
  for (const auto& [name, outputs] : each) {
    const Shape shape{outputs, x.channels()};
    const Value weight = (s / name).parameter(Role::kProjection, shape, ends_branch, has_outliers);
    ys.push_back(emit(Linear{}, {x, weight}));
  }
  for (const auto& [name, outputs] : each) {
    const bool adapts = s.lora && s.lora->rank > 0 && std::ranges::count(s.lora->targets, name) > 0;
    lows.push_back(adapts ? adapter(s / name, Role::kAdapterA, x, s.lora->rank, false) : Value{});
  }
  for (size_t i = 0; i < each.size(); ++i) {
    const auto& [name, outputs] = each[i];
    if (bias) ys[i] = add_bias(s / name, ys[i], ends_branch);
    if (!lows[i]) continue;
    const Value low = emit(Scale{s.lora->scale()}, {lows[i]});
    ys[i] = ys[i] + adapter(s / name, Role::kAdapterB, low, outputs, ends_branch);
  }
  return ys;
}

Value project_back(const Scope& s, const std::string& name, Value x, bool bias) {
  return linears(s, x, {{name, s.config.dim}}, {.bias = bias, .ends_branch = true})[0];
}

Value add_bias(const Scope& s, Value x, bool ends_branch) {
  return emit(Bias{}, {x, s.parameter(Role::kBias, {x.channels()}, ends_branch)});
}

Value scale(Value x, double factor) {
  return factor == 1 ? x : emit(Scale{static_cast<float>(factor)}, {x});
}

Value residual(const Scope& s, Value x, Value branch) {
  return x + scale(branch, s.config.residual_scale);
}

Value rms_norm(const Scope& s, Value x, bool ends_branch) {
  const Value gain = s.parameter(Role::kGain, {x.channels()}, ends_branch);
  return emit(RmsNorm{s.config.norm_epsilon}, {x, gain});
}

Value norm_each_head(const Scope& s, Value x) {
  return emit(RmsNorm{s.config.norm_epsilon}, {x, s.parameter(Role::kGain, {s.config.head_dim})});
}

std::array<Value, 3> project_qkv(const Scope& s, Value x) {
  const Config& c = s.config;
  const int64_t queries = c.heads * c.head_dim, keys = c.kv_heads * c.head_dim;
  const Values y =
      linears(s, x, {{"q_proj", queries}, {"k_proj", keys}, {"v_proj", keys}}, {c.qkv_bias});
  return {y[0], y[1], y[2]};
}

Value rotary_attention(const Config& c, LayerType type, Value q, Value k, Value v) {
  const bool slides = type == LayerType::kSliding;
  const Rope rope = slides && c.sliding_rope_base != 0
                        ? Rope{c.head_dim, c.sliding_rope_base}
                        : Rope{c.head_dim, c.rope_base, false, c.rope_scaling};
  // Queries take the keys' share of YaRN's factor too, since only their products matter.
  q = scale(q, rope.scaling.attention_factor * rope.scaling.attention_factor);
  const Mask mask{slides ? c.window : 0};
  return emit(Attention{c.head_dim, mask}, {emit(rope, {q}), emit(rope, {k}), v});
}

Value embed_tokens(const Scope& s, Value ids, bool has_outliers) {
  const Shape shape{s.config.vocab_size, s.config.dim};
  const Value table = s.parameter(Role::kTokenTable, shape, false, has_outliers);
  const Value x = emit(Embedding{}, {table, ids});
  if (!trains_tokens(s)) return x;
  return x + emit(Embedding{}, {token_deltas(s), emit(FindIds{s.lora->tokens}, {ids})});
}

Value classify(const Scope& s, Value x, bool has_outliers) {
  const Value deltas = trains_tokens(s) ? emit(Linear{}, {x, token_deltas(s)}) : Value{};
  const Shape shape{s.config.vocab_size, s.config.dim};
  const Value table = s.parameter(Role::kTokenTable, shape, false, has_outliers);
  const Value logits = emit(Linear{}, {x, table});
  return deltas ? emit(AddChannels{s.lora->tokens}, {deltas, logits}) : logits;
}

}  // namespace propane::model
