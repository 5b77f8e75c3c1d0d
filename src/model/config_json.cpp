#include "model/config_json.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/json.h"
#include "model/limits.h"

namespace propane::model {
namespace {

// With transformers' defaults. A size of 0 follows from the other sizes.
struct Family {
  Architecture architecture;
  std::string_view model_type;
  std::string_view class_name;
  int64_t kv_heads;
  int64_t head_dim;
  int64_t max_positions;
};

constexpr std::array kFamilies = {
    Family{Architecture::kLlama, "llama", "LlamaForCausalLM", 0, 0, 2048},
    Family{Architecture::kQwen3, "qwen3", "Qwen3ForCausalLM", 32, 128, 32768},
    Family{Architecture::kQwen2, "qwen2", "Qwen2ForCausalLM", 32, 0, 32768},
    Family{Architecture::kGpt2, "gpt2", "GPT2LMHeadModel", 0, 0, 1024},
};

constexpr std::initializer_list<const char*> kGpt2Dropouts = {"attn_pdrop", "embd_pdrop",
                                                              "resid_pdrop"};

[[noreturn]] void refuse_unimplemented(const Json& field) {
  field.refuse("which propane does not implement",
               "use a plain Llama, Qwen2, Qwen3 or GPT-2 model");
}

bool is_set(const Json& field) { return !field.is_null() && field.boolean(); }

int64_t size_or(const Json& field, int64_t limit, int64_t fallback) {
  return field.is_null() ? fallback : field.integer(1, limit);
}

const Family& family_of(const Json& json) {
  const Json type = json["model_type"];
  if (type.is_null()) {
    type.refuse("and must name the architecture", R"(give "llama", "qwen2", "qwen3" or "gpt2")");
  }
  for (const Family& family : kFamilies) {
    if (family.model_type != type.string()) continue;
    for (const Json& name : json["architectures"].items()) {
      if (name.string() != family.class_name) refuse_unimplemented(name);
    }
    return family;
  }
  refuse_unimplemented(type);
}

float fraction_or(const Json& field, double low, double fallback) {
  return static_cast<float>(field.is_null() ? fallback : field.number(low, 1));
}

void refuse_if_set(const Json& json, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (is_set(json[name])) refuse_unimplemented(json[name]);
  }
}

void refuse_if_cleared(const Json& field) {
  if (!field.is_null() && !field.boolean()) refuse_unimplemented(field);
}

void refuse_unless(const Json& field, std::initializer_list<std::string_view> allowed) {
  if (field.is_null() || std::count(allowed.begin(), allowed.end(), field.string()) > 0) return;
  refuse_unimplemented(field);
}

void refuse_other_mathematics(const Json& json, Architecture architecture) {
  refuse_if_set(json, {"rope_interleaved", "use_sliding_window", "add_cross_attention"});
  for (const char* name : {"quantization_config", "quantization", "auto_map"}) {
    if (!json[name].is_null()) refuse_unimplemented(json[name]);
  }
  if (!json["pruned_heads"].keys().empty()) refuse_unimplemented(json["pruned_heads"]);
  refuse_if_cleared(json["is_causal"]);
  for (const Json& type : json["layer_types"].items()) refuse_unless(type, {"full_attention"});
  if (architecture == Architecture::kGpt2) {
    // All name the tanh form.
    refuse_unless(json["activation_function"], {"gelu_new", "gelu_pytorch_tanh", "gelu_fast"});
    refuse_if_cleared(json["scale_attn_weights"]);
    refuse_if_set(json, {"scale_attn_by_inverse_layer_idx"});
    return;
  }
  refuse_unless(json["hidden_act"], {"silu", "swish"});
  if (architecture != Architecture::kLlama) {
    refuse_if_set(json, {"mlp_bias", "use_mrope"});
  } else if (!json["sliding_window"].is_null()) {  // Qwen gives a window even when it uses none.
    refuse_unimplemented(json["sliding_window"]);
  }
}

graph::RopeScaling read_rope_scaling(const Json& group, int64_t max_positions) {
  const Json type = group[group["rope_type"].is_null() ? "type" : "rope_type"];
  refuse_unless(type, {"default", "linear", "llama3"});
  std::vector<std::string_view> known = {"rope_type", "type", "rope_theta",
                                         "partial_rotary_factor"};
  const auto field = [&](const char* name) { return group[known.emplace_back(name)]; };
  graph::RopeScaling scaling;
  if (!type.is_null() && type.string() != "default") {
    scaling.factor = field("factor").number(1e-3, 1e30);
    const Json original = field("original_max_position_embeddings");  // Unused if linear.
    if (type.string() == "llama3") {
      scaling.original_positions = size_or(original, kMaxPositions, max_positions);
      scaling.low_turns = field("low_freq_factor").number(1e-9, 1e9);
      scaling.high_turns = field("high_freq_factor").number(1e-9, 1e9);
      if (scaling.high_turns <= scaling.low_turns) {
        group["high_freq_factor"].refuse("and must be more than low_freq_factor");
      }
    }
  }
  for (const std::string& key : group.keys()) {
    if (std::count(known.begin(), known.end(), key) == 0) refuse_unimplemented(group[key]);
  }
  return scaling;
}

// Version 4 has rope_theta and rope_scaling; version 5 gathers both in rope_parameters.
void read_rope(const Json& json, Config& config) {
  const Json group = json[json["rope_scaling"].keys().empty() ? "rope_parameters" : "rope_scaling"];
  for (const Json& place : {json, json["rope_parameters"], group}) {
    const Json share = place["partial_rotary_factor"];
    if (!share.is_null() && share.number() != 1) refuse_unimplemented(share);
    if (!place["rope_theta"].is_null()) config.rope_base = place["rope_theta"].number(1, 1e15);
  }
  config.rope_scaling = read_rope_scaling(group, config.max_positions);
}

void read_heads(const Json& json, const Family& family, Config& config) {
  const Json heads = json["num_attention_heads"];
  config.heads = heads.integer(1, kMaxHeads);
  const Json head_dim = json["head_dim"];
  // transformers refuses such a Llama even when head_dim is given.
  if (family.head_dim == 0 && config.dim % config.heads != 0) {
    heads.refuse(fmt::format("which does not divide hidden_size ({})", config.dim),
                 "choose a number of heads that does");
  }
  config.head_dim = size_or(head_dim, kMaxHeadDim,
                            family.head_dim != 0 ? family.head_dim : config.dim / config.heads);
  if (config.head_dim % 2 != 0) {
    (head_dim.is_null() ? heads : head_dim)
        .refuse(fmt::format("so a head has {} channels, which RoPE cannot pair", config.head_dim),
                "choose an even head size");
  }
  const Json kv_heads = json["num_key_value_heads"];
  const bool by_default = kv_heads.is_absent() && family.kv_heads != 0;
  config.kv_heads = size_or(kv_heads, kMaxHeads, by_default ? family.kv_heads : config.heads);
  if (config.heads % config.kv_heads != 0) {
    kv_heads.refuse(fmt::format("and {} does not divide num_attention_heads ({})", config.kv_heads,
                                config.heads),
                    "choose a number of key and value heads that does");
  }
}

SpecialTokens read_special_tokens(const Json& json) {
  // Some converted models have -1 for "none".
  const auto read = [](const Json& id) -> std::optional<int64_t> {
    if (id.is_null() || id.integer(-1, kMaxVocabulary) < 0) return std::nullopt;
    return id.integer();
  };
  SpecialTokens tokens{.bos = read(json["bos_token_id"]), .pad = read(json["pad_token_id"])};
  const Json eos = json["eos_token_id"];
  for (const Json& item : eos.is_array() ? eos.items() : std::vector{eos}) {
    if (const auto id = read(item)) tokens.eos.push_back(*id);
  }
  return tokens;
}

Config read_rotary(const Json& json, const Family& family) {
  const bool qwen2 = family.architecture == Architecture::kQwen2;
  Config config{
      .architecture = family.architecture,
      .vocab_size = json["vocab_size"].integer(1, kMaxVocabulary),
      .dim = json["hidden_size"].integer(1, kMaxWidth),
      .hidden = json["intermediate_size"].integer(1, kMaxWidth),
      .layers = json["num_hidden_layers"].integer(1, kMaxLayers),
      .max_positions =
          size_or(json["max_position_embeddings"], kMaxPositions, family.max_positions),
      .norm_epsilon = fraction_or(json["rms_norm_eps"], 1e-30, 1e-6),
      .tied = is_set(json["tie_word_embeddings"]),
      .qkv_bias = qwen2 || is_set(json["attention_bias"]),
      .output_bias = !qwen2 && is_set(json["attention_bias"]),
      .mlp_bias = is_set(json["mlp_bias"]),
  };
  read_heads(json, family, config);
  read_rope(json, config);
  return config;
}

Config read_gpt2(const Json& json, const Family& family) {
  // transformers takes Llama's names too, and lets them win.
  const auto either = [&](const char* own, const char* common) {
    return json[json[common].is_null() ? own : common];
  };
  const Json heads = either("n_head", "num_attention_heads");
  Config config{
      .architecture = family.architecture,
      .vocab_size = size_or(json["vocab_size"], kMaxVocabulary, 50257),
      .dim = size_or(either("n_embd", "hidden_size"), kMaxWidth, 768),
      .layers = size_or(either("n_layer", "num_hidden_layers"), kMaxLayers, 12),
      .heads = size_or(heads, kMaxHeads, 12),
      // Each position has a row, as each token does.
      .max_positions = size_or(either("n_positions", "max_position_embeddings"), kMaxVocabulary,
                               family.max_positions),
      .norm_epsilon = fraction_or(json["layer_norm_epsilon"], 1e-30, 1e-5),
      .tied = json["tie_word_embeddings"].is_null() || is_set(json["tie_word_embeddings"]),
  };
  if (config.dim % config.heads != 0) {
    heads.refuse(fmt::format("and {} does not divide n_embd ({})", config.heads, config.dim),
                 "choose a number of heads that does");
  }
  config.hidden = size_or(json["n_inner"], 4 * kMaxWidth, 4 * config.dim);
  config.kv_heads = config.heads;
  config.head_dim = config.dim / config.heads;
  return config;
}

void report_dropout(const Json& json, bool gpt2, const std::string& source, const Notify& notify) {
  std::string names;
  for (const char* name : gpt2 ? std::vector(kGpt2Dropouts) : std::vector{"attention_dropout"}) {
    if (fraction_or(json[name], 0, gpt2 ? 0.1 : 0) == 0) continue;
    names.append(names.empty() ? "" : ", ").append(name);
  }
  if (!names.empty())
    notify(fmt::format("{}: propane has no dropout, and leaves out {}", source, names));
}

void print_rotary(const Config& config, JsonObject& json) {
  json.add("hidden_size", config.dim)
      .add("intermediate_size", config.hidden)
      .add("num_hidden_layers", config.layers)
      .add("num_attention_heads", config.heads)
      .add("num_key_value_heads", config.kv_heads)
      .add("head_dim", config.head_dim)
      .add("hidden_act", "silu")
      .add("max_position_embeddings", config.max_positions)
      .add("rms_norm_eps", config.norm_epsilon)
      .add("rope_theta", config.rope_base);
  const graph::RopeScaling& scaling = config.rope_scaling;
  if (scaling.original_positions != 0) {
    json.add("rope_scaling",
             JsonObject()
                 .add("rope_type", "llama3")
                 .add("factor", scaling.factor)
                 .add("low_freq_factor", scaling.low_turns)
                 .add("high_freq_factor", scaling.high_turns)
                 .add("original_max_position_embeddings", scaling.original_positions));
  } else if (scaling.factor != 1) {
    json.add("rope_scaling", JsonObject().add("rope_type", "linear").add("factor", scaling.factor));
  }
  if (config.output_bias) json.add("attention_bias", true);
  if (config.mlp_bias) json.add("mlp_bias", true);
}

void print_gpt2(const Config& config, JsonObject& json) {
  json.add("n_embd", config.dim)
      .add("n_inner", config.hidden)
      .add("n_layer", config.layers)
      .add("n_head", config.heads)
      .add("activation_function", "gelu_new")
      .add("n_positions", config.max_positions)
      .add("n_ctx", config.max_positions)  // Converters still look for it.
      .add("layer_norm_epsilon", config.norm_epsilon);
  for (const char* name : kGpt2Dropouts) json.add(name, 0.0);
}

}  // namespace

Config parse_config(std::string_view text, const std::string& source, const Notify& notify) {
  const Json json = Json::parse(text, source, "correct the file");
  const Family& family = family_of(json);
  refuse_other_mathematics(json, family.architecture);
  const bool gpt2 = family.architecture == Architecture::kGpt2;
  Config config = gpt2 ? read_gpt2(json, family) : read_rotary(json, family);
  config.init_std = fraction_or(json["initializer_range"], 0, 0.02);
  config.special_tokens = read_special_tokens(json);
  report_dropout(json, gpt2, source, notify);
  return config;
}

std::string print_config(const Config& config, DType dtype) {
  const Family& family = *std::find_if(kFamilies.begin(), kFamilies.end(), [&](const Family& f) {
    return f.architecture == config.architecture;
  });
  JsonObject json;
  json.add("architectures", std::vector{family.class_name})
      .add("model_type", family.model_type)
      .add("vocab_size", config.vocab_size);
  (config.architecture == Architecture::kGpt2 ? print_gpt2 : print_rotary)(config, json);
  const std::vector<int64_t>& eos = config.special_tokens.eos;
  const std::string eos_text = eos.size() == 1 ? to_json(eos[0]) : to_json(eos);
  const char* narrow_name = dtype == DType::kF16 ? "float16" : "bfloat16";
  return json.add("tie_word_embeddings", config.tied)
      .add("initializer_range", config.init_std)
      .add("bos_token_id", config.special_tokens.bos)
      .add_raw("eos_token_id", eos.empty() ? "null" : eos_text)
      .add("pad_token_id", config.special_tokens.pad)
      .add("torch_dtype", dtype == DType::kF32 ? "float32" : narrow_name)
      .page();
}

}  // namespace propane::model
