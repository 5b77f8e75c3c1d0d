// GPT-2: learned positions, layer norms, GELU, and a bias on everything.
#include "model/family.h"

namespace propane::model {
namespace {

void parse(ConfigFields& json, Config& c) {
  // All three name the tanh form.
  refuse_unless(json["activation_function"], {"gelu_new", "gelu_pytorch_tanh", "gelu_fast"});
  refuse_if_cleared(json["scale_attn_weights"]);
  refuse_if_set(json, {"scale_attn_by_inverse_layer_idx"});
  // transformers takes Llama's names too, and lets them win.
  const auto either = [&](const char* own, const char* common) {
    const Json named = json[own];
    return json[common].is_null() ? named : json[common];
  };
  const Json heads = either("n_head", "num_attention_heads");
  c.vocab_size = size_or(json["vocab_size"], kMaxVocabulary, 50257);
  c.dim = size_or(either("n_embd", "hidden_size"), kMaxWidth, 768);
  c.hidden = size_or(json["n_inner"], 4 * kMaxWidth, 4 * c.dim);
  c.layers = size_or(either("n_layer", "num_hidden_layers"), kMaxLayers, 12);
  c.kv_heads = c.heads = size_or(heads, kMaxHeads, 12);
  require_whole_heads(heads, c, "n_embd");
  c.head_dim = c.dim / c.heads;
  // Each position has a row, as each token does.
  c.max_positions = size_or(either("n_positions", "max_position_embeddings"), kMaxVocabulary, 1024);
  c.norm_epsilon = fraction_or(json["layer_norm_epsilon"], 1e-30, 1e-5F);
  json["n_ctx"];  // GPT-2's own files have it, though nothing reads it any more.
}

void print(const Config& c, JsonValue& json) {
  json.update({{"n_embd", c.dim},
               {"n_inner", c.hidden},
               {"n_layer", c.layers},
               {"n_head", c.heads},
               {"activation_function", "gelu_new"},
               {"n_positions", c.max_positions},
               {"n_ctx", c.max_positions},  // Converters still look for it.
               {"layer_norm_epsilon", shortest(c.norm_epsilon)}});
}

Value add_positions(const Scope& s, Value x, Value ids) {
  const Value positions = emit(graph::Positions{s.config.max_positions}, {ids});
  const Shape shape{s.config.max_positions, s.config.dim};
  const Value table =
      (s / "transformer.wpe").parameter(graph::Role::kPositionTable, shape, false, true);
  return x + emit(graph::Embedding{}, {table, positions});
}

// Layer norm leaves a few channels large in every token.
Value layer_norm(const Scope& s, Value x) {
  return add_bias(s, rms_norm(s, emit(graph::Center{}, {x})));
}

Value layer(const Scope& s, LayerType /*type*/, Value x) {
  const Config& c = s.config;
  constexpr LinearOptions kAfterNorm{.bias = true, .has_outliers = true};
  const Values qkv =
      linears(s / "attn", layer_norm(s / "ln_1", x), {{"c_attn", 3 * c.dim}}, kAfterNorm);
  Value h = emit(graph::Attention{c.head_dim}, emit_all(graph::Split{{c.dim, c.dim, c.dim}}, qkv));
  x = residual(s, x, project_back(s / "attn", "c_proj", h, true));
  h = linears(s / "mlp", layer_norm(s / "ln_2", x), {{"c_fc", c.hidden}}, kAfterNorm)[0];
  return residual(s, x, project_back(s / "mlp", "c_proj", emit(graph::Gelu{}, {h}), true));
}

Gguf gguf(const Config& c) {
  return {.architecture = "gpt2",
          .fields = {{"attention.layer_norm_epsilon", c.norm_epsilon}},
          .names = {{"transformer.wte", "token_embd"},
                    {"transformer.wpe", "position_embd"},
                    {"ln_1", "attn_norm"},
                    {"attn.c_attn", "attn_qkv"},
                    {"attn.c_proj", "attn_output"},
                    {"ln_2", "ffn_norm"},
                    {"mlp.c_fc", "ffn_up"},
                    {"mlp.c_proj", "ffn_down"},
                    {"transformer.ln_f", "output_norm"},
                    {"lm_head", "output"}}};
}

}  // namespace

Family gpt2() {
  return {
      .model_type = "gpt2",
      .class_name = "GPT2LMHeadModel",
      .defaults = {.special_tokens = {50256, {50256}}},
      .parse = parse,
      .print = print,
      .dropouts = {"attn_pdrop", "embd_pdrop", "resid_pdrop"},
      .drops_out_by_default = true,
      .embedding = "transformer.wte",
      .layers = "transformer.h",
      .after_embedding = add_positions,
      .layer = layer,
      .final_norm = [](const Scope& s, Value x) { return layer_norm(s / "transformer.ln_f", x); },
      .projections = {"c_attn", "c_proj", "c_fc"},
      .tables_have_outliers = true,
      .damps_branches = true,
      .transposes_projections = true,
      .tokenizer_class = "GPT2Tokenizer",
      .gguf = gguf};
}

}  // namespace propane::model
