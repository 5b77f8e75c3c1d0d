#include "model/config_json.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/json.h"

namespace propane::model {
namespace {

// Far above any published model, and low enough that no count of elements or bytes overflows.
constexpr int64_t kMaxWidth = 1 << 18;
constexpr int64_t kMaxVocabulary = 1 << 22;
constexpr int64_t kMaxLayers = 1 << 10;
constexpr int64_t kMaxHeads = 1 << 10;
constexpr int64_t kMaxHeadDim = 1 << 12;
constexpr int64_t kMaxPositions = 1 << 30;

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
};

[[noreturn]] void refuse_unimplemented(const Json& field) {
  field.refuse("which propane does not implement", "use a plain Llama or Qwen3 model");
}

bool is_set(const Json& field) { return !field.is_null() && field.boolean(); }

int64_t size_or(const Json& field, int64_t limit, int64_t fallback) {
  return field.is_null() ? fallback : field.integer(1, limit);
}

const Family& family_of(const Json& json) {
  const Json type = json["model_type"];
  if (type.is_null()) type.refuse("and must name the architecture", R"(give "llama" or "qwen3")");
  for (const Family& family : kFamilies) {
    if (family.model_type != type.string()) continue;
    for (const Json& name : json["architectures"].items()) {
      if (name.string() != family.class_name) refuse_unimplemented(name);
    }
    return family;
  }
  refuse_unimplemented(type);
}

void refuse_other_mathematics(const Json& json, Architecture architecture) {
  for (const char* name : {"attention_bias", "mlp_bias", "rope_interleaved"}) {
    if (is_set(json[name])) refuse_unimplemented(json[name]);
  }
  for (const char* name : {"quantization_config", "quantization", "auto_map"}) {
    if (!json[name].is_null()) refuse_unimplemented(json[name]);
  }
  const Json causal = json["is_causal"];
  if (!causal.is_null() && !causal.boolean()) refuse_unimplemented(causal);
  const Json activation = json["hidden_act"];
  if (!activation.is_null() && activation.string() != "silu" && activation.string() != "swish") {
    refuse_unimplemented(activation);
  }
  // Qwen3 gives a window even when it uses none.
  const Json window = json["sliding_window"];
  if (is_set(json["use_sliding_window"])) refuse_unimplemented(json["use_sliding_window"]);
  if (architecture == Architecture::kLlama && !window.is_null()) refuse_unimplemented(window);
  for (const Json& type : json["layer_types"].items()) {
    if (type.string() != "full_attention") refuse_unimplemented(type);
  }
}

// Version 4 has rope_theta and rope_scaling; version 5 gathers both in rope_parameters.
double read_rope_base(const Json& json) {
  double base = 10000;
  for (const Json& group : {json, json["rope_parameters"], json["rope_scaling"]}) {
    const Json share = group["partial_rotary_factor"];
    if (!share.is_null() && share.number() != 1) refuse_unimplemented(share);
    if (!group["rope_theta"].is_null()) base = group["rope_theta"].number(1, 1e15);
  }
  for (const Json& group : {json["rope_parameters"], json["rope_scaling"]}) {
    for (const std::string& key : group.keys()) {
      const bool is_type = key == "rope_type" || key == "type";
      const bool plain = is_type ? group[key].string() == "default"
                                 : key == "rope_theta" || key == "partial_rotary_factor";
      if (!plain) refuse_unimplemented(group);
    }
  }
  return base;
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

}  // namespace

Config parse_config(std::string_view text, const std::string& source, const Notify& notify) {
  const Json json = Json::parse(text, source, "correct the file");
  const Family& family = family_of(json);
  refuse_other_mathematics(json, family.architecture);

  const auto number_or = [&](const char* name, double low, double fallback) {
    return static_cast<float>(json[name].is_null() ? fallback : json[name].number(low, 1));
  };
  Config config{
      .architecture = family.architecture,
      .vocab_size = json["vocab_size"].integer(1, kMaxVocabulary),
      .dim = json["hidden_size"].integer(1, kMaxWidth),
      .hidden = json["intermediate_size"].integer(1, kMaxWidth),
      .layers = json["num_hidden_layers"].integer(1, kMaxLayers),
      .max_positions =
          size_or(json["max_position_embeddings"], kMaxPositions, family.max_positions),
      .norm_epsilon = number_or("rms_norm_eps", 1e-30, 1e-6),
      .rope_base = read_rope_base(json),
      .tied = is_set(json["tie_word_embeddings"]),
      .init_std = number_or("initializer_range", 0, 0.02),
      .special_tokens = read_special_tokens(json),
  };
  read_heads(json, family, config);
  if (number_or("attention_dropout", 0, 0) > 0) {
    notify(fmt::format("{}: attention_dropout is left out: propane has no dropout", source));
  }
  return config;
}

std::string print_config(const Config& config) {
  const Family& family = *std::find_if(kFamilies.begin(), kFamilies.end(), [&](const Family& f) {
    return f.architecture == config.architecture;
  });
  const std::vector<int64_t>& eos = config.special_tokens.eos;
  const std::string eos_text = eos.size() == 1 ? to_json(eos[0]) : to_json(eos);
  return JsonObject()
      .add("architectures", std::vector{family.class_name})
      .add("model_type", family.model_type)
      .add("vocab_size", config.vocab_size)
      .add("hidden_size", config.dim)
      .add("intermediate_size", config.hidden)
      .add("num_hidden_layers", config.layers)
      .add("num_attention_heads", config.heads)
      .add("num_key_value_heads", config.kv_heads)
      .add("head_dim", config.head_dim)
      .add("hidden_act", "silu")
      .add("max_position_embeddings", config.max_positions)
      .add("rms_norm_eps", config.norm_epsilon)
      .add("rope_theta", config.rope_base)
      .add("tie_word_embeddings", config.tied)
      .add("initializer_range", config.init_std)
      .add("bos_token_id", config.special_tokens.bos)
      .add_raw("eos_token_id", eos.empty() ? "null" : eos_text)
      .add("pad_token_id", config.special_tokens.pad)
      .add("torch_dtype", "float32")
      .page();
}

}  // namespace propane::model
