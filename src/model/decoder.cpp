#include "model/decoder.h"

#include <algorithm>

namespace propane::model {
namespace {

using graph::emit;
using graph::Scope;
using graph::Value;
using graph::Values;

struct Projection {
  std::string name;
  int64_t outputs;
};

// The parts that all the architectures are made of.
class Parts {
 public:
  Parts(const Config& config, const std::optional<Lora>& lora) : c(config), lora_(lora) {}

  [[nodiscard]] Value parameter(const Scope& s, const Shape& shape,
                                const char* name = "weight") const {
    return s.parameter(name, shape, lora_.has_value());
  }

  // Projections of one value. Their weights are declared in a row, which lets the compiler stack
  // them.
  [[nodiscard]] Values project(const Scope& s, Value x, const std::vector<Projection>& each,
                               bool bias) const {
    Values ys;
    for (const auto& [name, outputs] : each) {
      ys.push_back(emit(graph::Linear{}, {x, parameter(s / name, {outputs, x.channels()})}));
    }
    Values lows(each.size());
    for (size_t i = 0; i < each.size(); ++i) {
      if (adapts(each[i].name)) lows[i] = adapter(s / each[i].name / "lora_A", x, lora_->rank);
    }
    for (size_t i = 0; i < each.size(); ++i) {
      const Scope own = s / each[i].name;
      if (bias) ys[i] = add_bias(own, ys[i]);
      if (!lows[i]) continue;
      const Value low = emit(graph::Scale{lora_->scale()}, {lows[i]});
      ys[i] = ys[i] + adapter(own / "lora_B", low, each[i].outputs);
    }
    return ys;
  }

  // Each run of `width` channels is normed alone.
  [[nodiscard]] Value rms_norm(const Scope& s, Value x, int64_t width) const {
    return emit(graph::RmsNorm{c.norm_epsilon}, {x, parameter(s, {width})});
  }

  [[nodiscard]] Value layer_norm(const Scope& s, Value x) const {
    return add_bias(s, rms_norm(s, emit(graph::Center{}, {x}), c.dim));
  }

  [[nodiscard]] Value embed(const Scope& s, Value ids, int64_t count) const {
    return emit(graph::Embedding{}, {parameter(s, {count, c.dim}), ids});
  }

  [[nodiscard]] Value embed_tokens(const Scope& s, Value ids) const {
    const Value x = embed(s, ids, c.vocab_size);
    if (!trains_tokens()) return x;
    return x +
           emit(graph::Embedding{}, {token_deltas(s), emit(graph::FindIds{lora_->tokens}, {ids})});
  }

  [[nodiscard]] Value residual(Value x, Value branch) const {
    return x + (c.residual_scale == 1 ? branch : emit(graph::Scale{c.residual_scale}, {branch}));
  }

  [[nodiscard]] Value classify(const Scope& s, Value x) const {
    // The deltas go first, since the compiler expects the classifier to be the last projection.
    const Value deltas = trains_tokens() ? emit(graph::Linear{}, {x, token_deltas(s)}) : Value{};
    const Value logits = emit(graph::Linear{}, {x, parameter(s, {c.vocab_size, c.dim})});
    return deltas ? emit(graph::AddChannels{lora_->tokens}, {logits, deltas}) : logits;
  }

  const Config& c;

 private:
  [[nodiscard]] bool adapts(const std::string& name) const {
    return lora_ && lora_->rank > 0 && std::ranges::count(lora_->targets, name) > 0;
  }
  [[nodiscard]] bool trains_tokens() const { return lora_ && !lora_->tokens.empty(); }
  [[nodiscard]] Value token_deltas(const Scope& s) const {
    return s.parameter(kTokenDeltas, {std::ssize(lora_->tokens), c.dim}, false);
  }
  static Value adapter(const Scope& s, Value x, int64_t outputs) {
    return emit(graph::Linear{}, {x, s.weight({outputs, x.channels()})});
  }
  [[nodiscard]] Value add_bias(const Scope& s, Value x) const {
    return emit(graph::Bias{}, {x, parameter(s, {x.channels()}, "bias")});
  }

  const std::optional<Lora>& lora_;
};

Value rotary_attention(const Parts& p, const Scope& s, Value x) {
  const Config& c = p.c;
  const int64_t keys = c.kv_heads * c.head_dim;
  const Values qkv = p.project(
      s, x, {{"q_proj", c.heads * c.head_dim}, {"k_proj", keys}, {"v_proj", keys}}, c.qkv_bias);
  Value q = qkv[0], k = qkv[1];
  if (c.architecture == Architecture::kQwen3) {
    q = p.rms_norm(s / "q_norm", q, c.head_dim);
    k = p.rms_norm(s / "k_norm", k, c.head_dim);
  }
  // Queries take the keys' share of the factor too, since only their products matter.
  if (const double gain = c.rope_scaling.attention_factor; gain != 1) {
    q = emit(graph::Scale{static_cast<float>(gain * gain)}, {q});
  }
  const graph::Rope rope{c.head_dim, c.rope_base, false, c.rope_scaling};
  const Value mixed =
      emit(graph::Attention{c.head_dim}, {emit(rope, {q}), emit(rope, {k}), qkv[2]});
  return p.project(s, mixed, {{"o_proj", c.dim}}, c.output_bias)[0];
}

Value llama_layer(const Parts& p, const Scope& s, Value x) {
  const Config& c = p.c;
  x = p.residual(x,
                 rotary_attention(p, s / "self_attn", p.rms_norm(s / "input_layernorm", x, c.dim)));
  Value h = p.rms_norm(s / "post_attention_layernorm", x, c.dim);
  h = emit(graph::SwiGlu{},
           p.project(s / "mlp", h, {{"gate_proj", c.hidden}, {"up_proj", c.hidden}}, c.mlp_bias));
  return p.residual(x, p.project(s / "mlp", h, {{"down_proj", c.dim}}, c.mlp_bias)[0]);
}

Value gpt2_layer(const Parts& p, const Scope& s, Value x) {
  const Config& c = p.c;
  const Values qkv =
      p.project(s / "attn", p.layer_norm(s / "ln_1", x), {{"c_attn", 3 * c.dim}}, true);
  Value h =
      emit(graph::Attention{c.head_dim}, x.graph->add(graph::Split{{c.dim, c.dim, c.dim}}, qkv));
  x = p.residual(x, p.project(s / "attn", h, {{"c_proj", c.dim}}, true)[0]);
  h = emit(graph::Gelu{},
           p.project(s / "mlp", p.layer_norm(s / "ln_2", x), {{"c_fc", c.hidden}}, true));
  return p.residual(x, p.project(s / "mlp", h, {{"c_proj", c.dim}}, true)[0]);
}

}  // namespace

graph::Model build_decoder(const Config& config, const std::optional<Lora>& lora) {
  const Parts p(config, lora);
  const bool gpt2 = config.architecture == Architecture::kGpt2;
  const std::vector<std::string> tables = token_tables(config);
  graph::Model model;
  model.call(model.define("embedding", [&](const Scope& s, Value ids) {
    const Value x = p.embed_tokens(s / tables.front(), ids);
    if (!gpt2) return x;
    const Value positions = emit(graph::Positions{config.max_positions}, {ids});
    return x + p.embed(s / "transformer.wpe", positions, config.max_positions);
  }));
  const int layer = model.define(
      "layer", [&](const Scope& s, Value x) { return (gpt2 ? gpt2_layer : llama_layer)(p, s, x); });
  for (int64_t i = 0; i < config.layers; ++i) {
    model.call(layer, (gpt2 ? "transformer.h." : "model.layers.") + std::to_string(i));
  }
  model.call(model.define("head", [&](const Scope& s, Value x) {
    return p.classify(s / tables.back(), gpt2 ? p.layer_norm(s / "transformer.ln_f", x)
                                              : p.rms_norm(s / "model.norm", x, config.dim));
  }));
  return model;
}

std::vector<std::string> token_tables(const Config& config) {
  std::vector<std::string> tables = {
      config.architecture == Architecture::kGpt2 ? "transformer.wte" : "model.embed_tokens"};
  if (!config.tied) tables.emplace_back("lm_head");
  return tables;
}

std::vector<std::string> projection_names(const Config& config) {
  if (config.architecture == Architecture::kGpt2) return {"c_attn", "c_proj", "c_fc"};
  return {"q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"};
}

}  // namespace propane::model
