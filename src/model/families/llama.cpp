// Llama: pre-norm layers of grouped-query attention with RoPE, and SwiGLU.
#include "model/families/llama.h"

#include "base/error.h"
#include "model/rope_json.h"

namespace propane::model {
namespace {

// These are transformers' names. A save writes an activation's first.
constexpr std::pair<std::string_view, Activation> kActivations[] = {
    {"silu", Activation::kSilu},         {"swish", Activation::kSilu},
    {"gelu", Activation::kGelu},         {"gelu_pytorch_tanh", Activation::kTanhGelu},
    {"gelu_new", Activation::kTanhGelu}, {"gelu_fast", Activation::kTanhGelu},
    {"relu2", Activation::kReluSquared}};

Activation read_activation(const Json& name) {
  for (const auto& [known, activation] : kActivations) {
    if (name.is_null() || name.string() == known) return activation;
  }
  name.refuse("which propane does not implement",
              "choose from silu, gelu, gelu_pytorch_tanh and relu2");
}

std::string_view name_of(Activation activation) {
  return std::ranges::find(kActivations, activation, [](const auto& each) { return each.second; })
      ->first;
}

Value gated(Activation activation, Value gate, Value up) {
  if (activation == Activation::kSilu) return emit(graph::SwiGlu{}, {gate, up});
  if (activation == Activation::kReluSquared) return emit(graph::ReluSquared{}, {gate}) * up;
  return emit(graph::Gelu{.exact = activation == Activation::kGelu}, {gate}) * up;
}

void parse(ConfigFields& json, Config& c) {
  refuse_if_set(json, {"use_sliding_window"});
  refuse_if_given(json, {"sliding_window"});
  c.qkv_bias = c.output_bias = flag_or(json["attention_bias"], false);
  c.mlp_bias = flag_or(json["mlp_bias"], false);
  parse_llama(json, c);
}

Gguf gguf(const Config& c) {
  Gguf model = rotary_gguf("llama", c);
  model.interleaved = {"self_attn.q_proj", "self_attn.k_proj"};
  model.has_llama3_rope = true;
  return model;
}

}  // namespace

Family llama() {
  return {
      .model_type = "llama",
      .class_name = "LlamaForCausalLM",
      .defaults = {.norm_epsilon = 1e-6F, .tied = false, .special_tokens = {1, {2}}},
      .parse = parse,
      .print = print_llama,
      .layer = [](const Scope& s, LayerType type,
                  Value x) { return llama_layer(s, type, x, false); },
      .final_norm = [](const Scope& s, Value x) { return rms_norm(s / "model.norm", x); },
      .projections = {"q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"},
      .gguf = gguf};
}

Value llama_layer(const Scope& s, LayerType type, Value x, bool norms_heads) {
  const Config& c = s.config;
  const Scope attention = s / "self_attn";
  auto [q, k, v] = project_qkv(attention, rms_norm(s / "input_layernorm", x));
  if (norms_heads) {
    q = norm_each_head(attention / "q_norm", q);
    k = norm_each_head(attention / "k_norm", k);
  }
  const Value mixed = rotary_attention(c, type, q, k, v);
  x = residual(s, x, project_back(attention, "o_proj", mixed, c.output_bias));
  const Values h = linears(s / "mlp", rms_norm(s / "post_attention_layernorm", x),
                           {{"gate_proj", c.hidden}, {"up_proj", c.hidden}}, {c.mlp_bias});
  return residual(
      s, x, project_back(s / "mlp", "down_proj", gated(c.activation, h[0], h[1]), c.mlp_bias));
}

void parse_shape(ConfigFields& json, Config& c) {
  c.vocab_size = json["vocab_size"].integer(1, kMaxVocabulary);
  c.dim = json["hidden_size"].integer(1, kMaxWidth);
  c.layers = json["num_hidden_layers"].integer(1, kMaxLayers);
  c.max_positions = size_or(json["max_position_embeddings"], kMaxPositions, c.max_positions);
  const Json heads = json["num_attention_heads"], head_dim = json["head_dim"];
  c.heads = heads.integer(1, kMaxHeads);
  // transformers refuses such a Llama even when head_dim is given.
  if (c.head_dim == 0) require_whole_heads(heads, c, "hidden_size");
  c.head_dim = size_or(head_dim, kMaxHeadDim, c.head_dim != 0 ? c.head_dim : c.dim / c.heads);
  if (c.head_dim % 2 != 0) {
    (head_dim.is_null() ? heads : head_dim)
        .refuse(fmt::format("so a head has {} channels, which RoPE cannot pair", c.head_dim),
                "choose an even head size");
  }
  const Json kv_heads = json["num_key_value_heads"];
  if (!kv_heads.is_absent() || c.kv_heads == 0) c.kv_heads = size_or(kv_heads, kMaxHeads, c.heads);
  if (c.heads % c.kv_heads != 0) {
    kv_heads.refuse(
        fmt::format("and {} does not divide num_attention_heads ({})", c.kv_heads, c.heads),
        "choose a number of key and value heads that does");
  }
}

void parse_llama(ConfigFields& json, Config& c) {
  c.activation = read_activation(json["hidden_act"]);
  parse_shape(json, c);
  c.hidden = json["intermediate_size"].integer(1, kMaxWidth);
  c.norm_epsilon = fraction_or(json["rms_norm_eps"], 1e-30, c.norm_epsilon);
  read_rope(json, json["rope_parameters"], c);
}

void print_shape(const Config& c, JsonValue& json) {
  json.update({{"hidden_size", c.dim},
               {"intermediate_size", c.hidden},
               {"num_hidden_layers", c.layers},
               {"num_attention_heads", c.heads},
               {"num_key_value_heads", c.kv_heads},
               {"head_dim", c.head_dim}});
}

void print_llama(const Config& c, JsonValue& json) {
  print_shape(c, json);
  json.update({{"hidden_act", name_of(c.activation)},
               {"max_position_embeddings", c.max_positions},
               {"rms_norm_eps", shortest(c.norm_epsilon)}});
  print_rope(c, json);
  if (c.output_bias) json["attention_bias"] = true;
  if (c.mlp_bias) json["mlp_bias"] = true;
}

Gguf rotary_gguf(std::string_view architecture, const Config& c) {
  return {.architecture = architecture,
          .fields = {{"attention.head_count_kv", c.kv_heads},
                     {"attention.key_length", c.head_dim},
                     {"attention.value_length", c.head_dim},
                     {"attention.layer_norm_rms_epsilon", c.norm_epsilon},
                     {"rope.dimension_count", c.head_dim},
                     {"rope.freq_base", c.rope_base}},
          .names = {{"model.embed_tokens", "token_embd"},
                    {"input_layernorm", "attn_norm"},
                    {"self_attn.q_proj", "attn_q"},
                    {"self_attn.k_proj", "attn_k"},
                    {"self_attn.v_proj", "attn_v"},
                    {"self_attn.o_proj", "attn_output"},
                    {"post_attention_layernorm", "ffn_norm"},
                    {"mlp.gate_proj", "ffn_gate"},
                    {"mlp.up_proj", "ffn_up"},
                    {"mlp.down_proj", "ffn_down"},
                    {"model.norm", "output_norm"},
                    {"lm_head", "output"}},
          .lacks = c.activation == Activation::kSilu ? "" : "a hidden_act other than silu"};
}

}  // namespace propane::model
