// Qwen2 is Llama with biases on queries, keys and values. Qwen3 norms each head of the first two.
#include "model/families/llama.h"
#include "model/layer_types.h"

namespace propane::model {
namespace {

void parse_qwen2(ConfigFields& json, Config& c) {
  refuse_if_set(json, {"mlp_bias", "use_mrope"});
  parse_llama(json, c);
  // Qwen gives these even when no layer slides.
  json["sliding_window"];
  const Json first = json["max_window_layers"];
  if (!flag_or(json["use_sliding_window"], false)) return;
  read_sliding_layers(json, c,
                      [&](int64_t i) { return i >= (first.is_null() ? 28 : first.integer()); });
}

void print(const Config& c, JsonValue& json) {
  print_llama(c, json);
  if (c.layer_types.empty()) return;
  json.update({{"use_sliding_window", true},
               {"sliding_window", c.window},
               {"layer_types", layer_type_names(c)}});
}

void parse_qwen3(ConfigFields& json, Config& c) {
  c.qkv_bias = c.output_bias = flag_or(json["attention_bias"], false);
  parse_qwen2(json, c);
}

Gguf qwen2_gguf(const Config& c) {
  Gguf model = rotary_gguf("qwen2", c);
  if (c.heads * c.head_dim != c.dim)
    model.lacks = "a head_dim other than hidden_size over the heads";
  return model;
}

Gguf qwen3_gguf(const Config& c) {
  Gguf model = rotary_gguf("qwen3", c);
  model.names.insert({{"self_attn.q_norm", "attn_q_norm"}, {"self_attn.k_norm", "attn_k_norm"}});
  if (c.qkv_bias) model.lacks = "attention_bias";
  return model;
}

}  // namespace

Family qwen2() {
  Family family = llama();
  family.model_type = "qwen2";
  family.class_name = "Qwen2ForCausalLM";
  family.defaults = {.kv_heads = 32,
                     .max_positions = 32768,
                     .norm_epsilon = 1e-6F,
                     .tied = false,
                     .qkv_bias = true};
  family.parse = parse_qwen2;
  family.print = print;
  family.tokenizer_class = "Qwen2Tokenizer";
  family.forces_tokenizer_class = true;
  family.gguf = qwen2_gguf;
  return family;
}

Family qwen3() {
  Family family = qwen2();
  family.model_type = "qwen3";
  family.class_name = "Qwen3ForCausalLM";
  family.defaults.head_dim = 128;
  family.parse = parse_qwen3;
  family.layer = [](const Scope& s, LayerType type, Value x) {
    return llama_layer(s, type, x, true);
  };
  family.forces_tokenizer_class = false;
  family.gguf = qwen3_gguf;
  return family;
}

}  // namespace propane::model
