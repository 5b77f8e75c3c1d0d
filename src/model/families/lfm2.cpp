// LFM2 and LFM2.5: most layers mix tokens by a gated short convolution, and the rest by attention.
#include "base/error.h"
#include "model/families/llama.h"
#include "model/layer_types.h"
#include "model/rope_json.h"

namespace propane::model {
namespace {

constexpr int64_t kMaxTaps = 16;

// The width in the file may be a nominal one, which is cut to two thirds and then rounded up.
int64_t read_hidden(ConfigFields& json) {
  const Json usual = json["intermediate_size"], own = json["block_ff_dim"];
  const Json given = own.is_null() ? usual : own, factor = json["block_ffn_dim_multiplier"];
  const int64_t multiple = size_or(json["block_multiple_of"], kMaxWidth, 256);
  int64_t width = given.integer(1, kMaxWidth);
  if (!flag_or(json["block_auto_adjust_ff_dim"], true)) return width;
  width = 2 * width / 3;
  if (factor.is_absent() || !factor.is_null()) {
    const double scaled =
        static_cast<double>(width) * (factor.is_null() ? 1 : factor.number(0, 1e3));
    width = round_up(static_cast<int64_t>(scaled), multiple);
  }
  if (width >= 1 && width <= kMaxWidth) return width;
  given.refuse(fmt::format("which block_auto_adjust_ff_dim turns into {}", width));
}

void parse(ConfigFields& json, Config& c) {
  parse_shape(json, c);
  c.hidden = read_hidden(json);
  c.norm_epsilon = fraction_or(json["norm_eps"], 1e-30, c.norm_epsilon);
  c.tied = flag_or(json["tie_embedding"], c.tied);
  c.conv_bias = flag_or(json["conv_bias"], false);
  if (const Json taps = json["conv_L_cache"]; !taps.is_null())
    c.conv_taps = taps.integer(2, kMaxTaps);
  const Json listed = json["full_attn_idxs"];
  std::set<int64_t> attending;
  for (const Json& index : listed.items()) attending.insert(index.integer());
  read_layer_types(json, c, LayerType::kConv,
                   [&](int64_t i) { return !listed.is_null() && !attending.contains(i); });
  if (c.layers_of(LayerType::kFull) == 0) {
    (json["layer_types"].is_null() ? listed : json["layer_types"])
        .refuse("and transformers cannot run a model without attention",
                "give one layer attention");
  }
  read_rope(json, json["rope_parameters"], c);
  // The published files have these, though transformers reads none of them.
  refuse_if_cleared(json["block_use_swiglu"]);
  for (const char* name :
       {"block_dim", "block_mlp_init_scale", "block_norm_eps", "block_out_init_scale",
        "block_use_xavier_init", "conv_dim", "conv_dim_out", "conv_use_xavier_init", "num_heads",
        "theta", "use_pos_enc"}) {
    json[name];
  }
}

void print(const Config& c, JsonValue& json) {
  print_shape(c, json);
  json.update({{"block_ff_dim", c.hidden},
               {"block_auto_adjust_ff_dim", false},
               {"max_position_embeddings", c.max_positions},
               {"norm_eps", shortest(c.norm_epsilon)},
               {"conv_L_cache", c.conv_taps},
               {"conv_bias", c.conv_bias},
               {"layer_types", layer_type_names(c)}});
  print_rope(c, json);
}

Value attention(const Scope& s, Value x) {
  auto [q, k, v] = project_qkv(s, x);
  q = norm_each_head(s / "q_layernorm", q);
  k = norm_each_head(s / "k_layernorm", k);
  return project_back(s, "out_proj", rotary_attention(s.config, LayerType::kFull, q, k, v), false);
}

// One gate comes before the convolution, and one after it.
Value gated_convolution(const Scope& s, Value x) {
  const Config& c = s.config;
  const Values parts = emit_all(graph::Split{{c.dim, c.dim, c.dim}},
                                linears(s, x, {{"in_proj", 3 * c.dim}}, {c.conv_bias}));
  const Value before = parts[0], after = parts[1], input = parts[2];
  const Value filter = (s / "conv").parameter(graph::Role::kFilter, {c.conv_taps, c.dim});
  Value h = emit(graph::ShortConv{}, {before * input, filter});
  if (c.conv_bias) h = add_bias(s / "conv", h);
  return project_back(s, "out_proj", after * h, c.conv_bias);
}

Value swiglu(const Scope& s, Value x) {
  const Values h = linears(s, x, {{"w1", s.config.hidden}, {"w3", s.config.hidden}});
  return project_back(s, "w2", emit(graph::SwiGlu{}, h), false);
}

Value layer(const Scope& s, LayerType type, Value x) {
  const Value h = rms_norm(s / "operator_norm", x);
  x = residual(
      s, x,
      type == LayerType::kConv ? gated_convolution(s / "conv", h) : attention(s / "self_attn", h));
  return residual(s, x, swiglu(s / "feed_forward", rms_norm(s / "ffn_norm", x)));
}

Gguf gguf(const Config& c) {
  Gguf model = rotary_gguf("lfm2", c);
  // llama.cpp knows a convolution layer by its having no heads of keys.
  std::vector<int64_t> kv_heads(c.layers);
  for (int64_t i = 0; i < c.layers; ++i)
    kv_heads[i] = c.layer_type(i) == LayerType::kConv ? 0 : c.kv_heads;
  model.fields.update({{"attention.head_count_kv", kv_heads}, {"shortconv.l_cache", c.conv_taps}});
  model.names["model.embedding_norm"] = "token_embd_norm";
  model.names.insert({{"operator_norm", "attn_norm"},
                      {"self_attn.q_layernorm", "attn_q_norm"},
                      {"self_attn.k_layernorm", "attn_k_norm"},
                      {"self_attn.out_proj", "attn_output"},
                      {"conv.in_proj", "shortconv.in_proj"},
                      {"conv.conv", "shortconv.conv"},
                      {"conv.out_proj", "shortconv.out_proj"},
                      {"ffn_norm", "ffn_norm"},
                      {"feed_forward.w1", "ffn_gate"},
                      {"feed_forward.w3", "ffn_up"},
                      {"feed_forward.w2", "ffn_down"}});
  if (c.heads * c.head_dim != c.dim)
    model.lacks = "a head_dim other than hidden_size over the heads";
  if (c.layers_of(LayerType::kConv) == 0) model.lacks = "layer_types without a convolution";
  if (c.conv_bias) model.lacks = "conv_bias";
  return model;
}

}  // namespace

Family lfm2() {
  return {
      .model_type = "lfm2",
      .class_name = "Lfm2ForCausalLM",
      .defaults = {.kv_heads = 8,
                   .max_positions = 128000,
                   .rope_base = 1e6,
                   .special_tokens = {.bos = 1, .eos = {2}, .pad = 0}},
      .parse = parse,
      .print = print,
      .dropouts = {},
      .layer = layer,
      .final_norm = [](const Scope& s, Value x) { return rms_norm(s / "model.embedding_norm", x); },
      .projections = {"q_proj", "k_proj", "v_proj", "in_proj", "out_proj", "w1", "w3", "w2"},
      .gguf = gguf};
}

}  // namespace propane::model
