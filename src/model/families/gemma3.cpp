// Gemma 3: sliding and full attention, GeGLU, and a norm both before and after each branch.
#include <cmath>

#include "model/families/llama.h"
#include "model/layer_types.h"
#include "model/rope_json.h"

namespace propane::model {
namespace {

// transformers 5 has a group of rope_parameters for each type of layer.
void read_ropes(ConfigFields& json, Config& c) {
  const Json groups = json["rope_parameters"], sliding = groups["sliding_attention"];
  for (const std::string& key : groups.keys()) {
    if (key != "full_attention" && key != "sliding_attention") refuse_unimplemented(groups[key]);
  }
  if (const Json scaling = json["rope_scaling"];
      !scaling["type"].is_null() && scaling["rope_type"].is_null()) {
    scaling["type"].refuse("which transformers ignores in this family", "call it rope_type");
  }
  read_rope(json, groups["full_attention"], c);
  refuse_unless(sliding["rope_type"], {"default"});
  const Json outer = json["rope_local_base_freq"];
  const Json base = sliding["rope_theta"].is_null() ? outer : sliding["rope_theta"];
  if (!base.is_null()) c.sliding_rope_base = base.number(1, 1e15);
}

void parse(ConfigFields& json, Config& c) {
  refuse_unless(json["hidden_activation"], {"gelu_pytorch_tanh", "gelu_new", "gelu_fast"});
  refuse_if_given(json, {"attn_logit_softcapping", "final_logit_softcapping"});
  refuse_if_set(json, {"use_bidirectional_attention"});
  parse_shape(json, c);
  require_whole_heads(json["num_attention_heads"], c, "hidden_size");  // transformers insists.
  c.hidden = json["intermediate_size"].integer(1, kMaxWidth);
  c.norm_epsilon = fraction_or(json["rms_norm_eps"], 1e-30, c.norm_epsilon);
  c.qkv_bias = c.output_bias = flag_or(json["attention_bias"], false);
  c.query_scalar = size_or(json["query_pre_attn_scalar"], kMaxWidth, c.query_scalar);
  const int64_t period = size_or(json["sliding_window_pattern"], kMaxPositions, 6);
  read_sliding_layers(json, c, [&](int64_t i) { return (i + 1) % period != 0; });
  read_ropes(json, c);
}

int64_t query_scalar(const Config& c) { return c.query_scalar != 0 ? c.query_scalar : c.head_dim; }

void print(const Config& c, JsonValue& json) {
  print_shape(c, json);
  json.update({{"hidden_activation", "gelu_pytorch_tanh"},
               {"max_position_embeddings", c.max_positions},
               {"rms_norm_eps", shortest(c.norm_epsilon)},
               {"attention_bias", c.qkv_bias},
               {"query_pre_attn_scalar", query_scalar(c)},
               {"layer_types", layer_type_names(c)},
               {"rope_local_base_freq", c.sliding_rope_base}});
  if (c.window != 0) json["sliding_window"] = c.window;
  print_rope(c, json);
}

Value attention(const Scope& s, LayerType type, Value x) {
  const Config& c = s.config;
  auto [q, k, v] = project_qkv(s, x);
  q = norm_each_head(s / "q_norm", q);
  k = norm_each_head(s / "k_norm", k);
  q = scale(q, std::sqrt(static_cast<double>(c.head_dim) / static_cast<double>(query_scalar(c))));
  return linears(s, rotary_attention(c, type, q, k, v), {{"o_proj", c.dim}}, {c.output_bias})[0];
}

Value geglu(const Scope& s, Value x) {
  const Config& c = s.config;
  const Values h = linears(s, x, {{"gate_proj", c.hidden}, {"up_proj", c.hidden}});
  return linears(s, emit(graph::Gelu{}, {h[0]}) * h[1], {{"down_proj", c.dim}})[0];
}

// A norm cancels any factor before it, so each branch ends in its last norm's gain.
Value layer(const Scope& s, LayerType type, Value x) {
  Value h = attention(s / "self_attn", type, rms_norm(s / "input_layernorm", x));
  x = residual(s, x, rms_norm(s / "post_attention_layernorm", h, /*ends_branch=*/true));
  h = geglu(s / "mlp", rms_norm(s / "pre_feedforward_layernorm", x));
  return residual(s, x, rms_norm(s / "post_feedforward_layernorm", h, /*ends_branch=*/true));
}

Gguf gguf(const Config& c) {
  Gguf model = rotary_gguf("gemma3", c);
  model.names["post_attention_layernorm"] = "post_attention_norm";
  model.names.insert({{"self_attn.q_norm", "attn_q_norm"},
                      {"self_attn.k_norm", "attn_k_norm"},
                      {"pre_feedforward_layernorm", "ffn_norm"},
                      {"post_feedforward_layernorm", "post_ffw_norm"}});
  int64_t period = 1;
  while (period <= c.layers && c.layer_type(period - 1) == LayerType::kSliding) ++period;
  model.has_window = true;
  model.fields.update({{"attention.sliding_window", c.window},
                       {"attention.sliding_window_pattern", period},
                       {"rope.freq_base_swa", c.sliding_rope_base}});
  for (int64_t i = 0; i < c.layers; ++i) {
    if ((c.layer_type(i) == LayerType::kFull) == ((i + 1) % period == 0)) continue;
    model.lacks = "layer_types in which full attention does not come at even steps";
  }
  if (period > c.layers) model.lacks = "layer_types without full attention";
  // llama.cpp has no field for the scalar, and knows the 27B model by its depth.
  if (query_scalar(c) != (c.layers == 62 ? c.dim / c.heads : c.head_dim)) {
    model.lacks = "such a query_pre_attn_scalar";
  }
  if (c.rope_scaling.original_positions != 0) model.lacks = "a rope_scaling other than linear";
  if (c.qkv_bias) model.lacks = "attention_bias";
  return model;
}

}  // namespace

Family gemma3() {
  Family family = llama();
  family.model_type = "gemma3_text";
  family.class_name = "Gemma3ForCausalLM";
  family.defaults = {.kv_heads = 4,
                     .head_dim = 256,
                     .max_positions = 131072,
                     .norm_epsilon = 1e-6F,
                     .rope_base = 1e6,
                     .special_tokens = {.bos = 2, .eos = {1}, .pad = 0},
                     .sliding_rope_base = 10000,
                     .query_scalar = 256};
  family.parse = parse;
  family.print = print;
  family.after_embedding = [](const Scope& s, Value x, Value /*ids*/) {
    return scale(x, std::sqrt(static_cast<double>(s.config.dim)));
  };
  family.layer = layer;
  family.gain_offset = 1;
  family.tokenizer_class = "GemmaTokenizer";
  family.gguf = gguf;
  return family;
}

}  // namespace propane::model
