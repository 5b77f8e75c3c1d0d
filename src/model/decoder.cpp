#include "model/decoder.h"

#include <string>

namespace propane::model {
namespace {

using graph::emit;
using graph::Scope;
using graph::Value;

Value linear(const Scope& s, Value x, int64_t outputs) {
  return emit(graph::Linear{}, {x, s.weight({outputs, x.channels()})});
}

// Each run of `width` channels is normed alone.
Value rms_norm(const Scope& s, const Config& c, Value x, int64_t width) {
  return emit(graph::RmsNorm{c.norm_epsilon}, {x, s.weight({width})});
}

// Projections of one value are declared in a row, which lets the compiler stack them.
Value attention(const Scope& s, const Config& c, Value x) {
  Value q = linear(s / "q_proj", x, c.heads * c.head_dim);
  Value k = linear(s / "k_proj", x, c.kv_heads * c.head_dim);
  const Value v = linear(s / "v_proj", x, c.kv_heads * c.head_dim);
  if (c.architecture == Architecture::kQwen3) {
    q = rms_norm(s / "q_norm", c, q, c.head_dim);
    k = rms_norm(s / "k_norm", c, k, c.head_dim);
  }
  const graph::Rope rope{c.head_dim, c.rope_base};
  const Value mixed = emit(graph::Attention{c.head_dim}, {emit(rope, {q}), emit(rope, {k}), v});
  return linear(s / "o_proj", mixed, c.dim);
}

Value feed_forward(const Scope& s, const Config& c, Value x) {
  const Value gate = linear(s / "gate_proj", x, c.hidden);
  const Value up = linear(s / "up_proj", x, c.hidden);
  return linear(s / "down_proj", emit(graph::SwiGlu{}, {gate, up}), c.dim);
}

Value layer(const Scope& s, const Config& c, Value x) {
  const auto scaled = [&](Value branch) {
    return c.residual_scale == 1 ? branch : emit(graph::Scale{c.residual_scale}, {branch});
  };
  x = x + scaled(attention(s / "self_attn", c, rms_norm(s / "input_layernorm", c, x, c.dim)));
  const Value h = rms_norm(s / "post_attention_layernorm", c, x, c.dim);
  return x + scaled(feed_forward(s / "mlp", c, h));
}

}  // namespace

graph::Model build_decoder(const Config& config) {
  const Config& c = config;
  graph::Model model;
  model.call(model.define("embedding", [&](const Scope& s, Value ids) {
    const Value table = (s / "model.embed_tokens").weight({c.vocab_size, c.dim});
    return emit(graph::Embedding{}, {table, ids});
  }));
  const int block = model.define("layer", [&](const Scope& s, Value x) { return layer(s, c, x); });
  for (int64_t i = 0; i < c.layers; ++i) model.call(block, "model.layers." + std::to_string(i));
  model.call(model.define("head", [&](const Scope& s, Value x) {
    const Value h = rms_norm(s / "model.norm", c, x, c.dim);
    return linear(s / (c.tied ? "model.embed_tokens" : "lm_head"), h, c.vocab_size);
  }));
  return model;
}

}  // namespace propane::model
