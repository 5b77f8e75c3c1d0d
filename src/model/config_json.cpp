#include "model/config_json.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/json_writer.h"
#include "base/read_double.h"
#include "model/config_fields.h"
#include "model/limits.h"
#include "model/rope_json.h"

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
  std::optional<int64_t> bos = std::nullopt;
  std::optional<int64_t> eos = std::nullopt;
};

constexpr std::array kFamilies = {
    Family{Architecture::kLlama, "llama", "LlamaForCausalLM", 0, 0, 2048, 1, 2},
    Family{Architecture::kQwen3, "qwen3", "Qwen3ForCausalLM", 32, 128, 32768},
    Family{Architecture::kQwen2, "qwen2", "Qwen2ForCausalLM", 32, 0, 32768},
    Family{Architecture::kGpt2, "gpt2", "GPT2LMHeadModel", 0, 0, 1024, 50256, 50256},
};

// A save writes these in another form, or they describe the files that were read.
constexpr auto kFieldsNotKept = std::to_array<std::string_view>(
    {"rope_parameters", "rope_scaling", "original_max_position_embeddings", "partial_rotary_factor",
     "dtype", "name_or_path", "transformers_version", "transformers_weights"});

bool is_set(const Json& field) { return !field.is_null() && field.boolean(); }

int64_t size_or(const Json& field, int64_t limit, int64_t fallback) {
  return field.is_null() ? fallback : field.integer(1, limit);
}

const Family& family_of(ConfigFields& json) {
  const Json type = json["model_type"];
  if (type.is_null()) {
    type.refuse("and must name the architecture", R"(give "llama", "qwen2", "qwen3" or "gpt2")");
  }
  for (const Family& family : kFamilies) {
    if (family.model_type != type.string()) continue;
    // transformers goes by model_type, so a class matters only if it names another task.
    for (const Json& name : json["architectures"].items()) {
      const std::string& text = name.string();
      if (text.find("For") != std::string::npos && !text.ends_with("ForCausalLM")) {
        refuse_unimplemented(name);
      }
    }
    return family;
  }
  refuse_unimplemented(type);
}

float fraction_or(const Json& field, double low, double fallback) {
  return static_cast<float>(field.is_null() ? fallback : field.number(low, 1));
}

void refuse_if_set(ConfigFields& json, std::initializer_list<const char*> names) {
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

// A config may make transformers read other files than the usual ones.
void refuse_other_files(ConfigFields& json) {
  const Json weights = json["transformers_weights"];
  if (!weights.is_null() && weights.string() != "model.safetensors") {
    weights.refuse(
        "and propane finds the weights by their usual names",
        "call them model.safetensors or model.safetensors.index.json, and remove the field");
  }
  if (const Json configs = json["configuration_files"]; !configs.items().empty()) {
    configs.refuse("and propane reads only config.json", "give the right one that name");
  }
}

// Qwen gives a window even when no layer uses it.
void refuse_qwens_window(ConfigFields& json) {
  const Json window = json["sliding_window"], first_layer = json["max_window_layers"];
  if (!is_set(json["use_sliding_window"]) || (window.is_null() && !window.is_absent())) return;
  if (!json["layer_types"].is_null()) return;  // It has the last word.
  if ((first_layer.is_null() ? 28 : first_layer.integer()) < json["num_hidden_layers"].integer()) {
    refuse_unimplemented(json["use_sliding_window"]);
  }
}

void refuse_other_mathematics(ConfigFields& json, Architecture architecture) {
  refuse_if_set(json, {"rope_interleaved", "add_cross_attention", "is_encoder_decoder"});
  for (const char* name : {"quantization_config", "quantization", "auto_map",
                           "attention_chunk_size", "kv_sharing_modes"}) {
    if (!json[name].is_null()) refuse_unimplemented(json[name]);
  }
  for (const char* name : {"pruned_heads", "per_layer_config"}) {
    if (!json[name].keys().empty()) refuse_unimplemented(json[name]);
  }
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
    return refuse_qwens_window(json);
  }
  refuse_if_set(json, {"use_sliding_window"});
  if (!json["sliding_window"].is_null()) refuse_unimplemented(json["sliding_window"]);
}

void read_heads(ConfigFields& json, const Family& family, Config& config) {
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

SpecialTokens read_special_tokens(ConfigFields& json) {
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

Config read_rotary(ConfigFields& json, const Family& family) {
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

Config read_gpt2(ConfigFields& json, const Family& family) {
  // transformers takes Llama's names too, and lets them win.
  const auto either = [&](const char* own, const char* common) {
    const Json named = json[own];
    return json[common].is_null() ? named : json[common];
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
  json["n_ctx"];  // GPT-2's own files have it, though nothing reads it any more.
  config.hidden = size_or(json["n_inner"], 4 * kMaxWidth, 4 * config.dim);
  config.kv_heads = config.heads;
  config.head_dim = config.dim / config.heads;
  return config;
}

// As a double, 1e-5F would be printed as 9.999999747378752e-06.
double shortest(float value) { return read_double(fmt::format("{}", value).c_str(), nullptr); }

void print_rotary(const Config& config, JsonValue& json) {
  json.update({{"hidden_size", config.dim},
               {"intermediate_size", config.hidden},
               {"num_hidden_layers", config.layers},
               {"num_attention_heads", config.heads},
               {"num_key_value_heads", config.kv_heads},
               {"head_dim", config.head_dim},
               {"hidden_act", "silu"},
               {"max_position_embeddings", config.max_positions},
               {"rms_norm_eps", shortest(config.norm_epsilon)}});
  print_rope(config, json);
  if (config.output_bias) json["attention_bias"] = true;
  if (config.mlp_bias) json["mlp_bias"] = true;
}

void print_gpt2(const Config& config, JsonValue& json) {
  json.update({{"n_embd", config.dim},
               {"n_inner", config.hidden},
               {"n_layer", config.layers},
               {"n_head", config.heads},
               {"activation_function", "gelu_new"},
               {"n_positions", config.max_positions},
               {"n_ctx", config.max_positions},  // Converters still look for it.
               {"layer_norm_epsilon", shortest(config.norm_epsilon)}});
}

// The fields that decide what the model computes.
JsonValue print_mathematics(const Config& config) {
  const Family& family = *std::ranges::find(kFamilies, config.architecture, &Family::architecture);
  JsonValue json = {{"architectures", std::vector{family.class_name}},
                    {"model_type", family.model_type},
                    {"vocab_size", config.vocab_size}};
  (config.architecture == Architecture::kGpt2 ? print_gpt2 : print_rotary)(config, json);
  json["tie_word_embeddings"] = config.tied;
  json["initializer_range"] = shortest(config.init_std);
  return json;
}

JsonValue print_own_fields(const Config& config, DType dtype) {
  JsonValue json = print_mathematics(config);
  const SpecialTokens& tokens = config.special_tokens;
  json["bos_token_id"] = tokens.bos;
  JsonValue& eos = json["eos_token_id"];
  if (tokens.eos.size() == 1) eos = tokens.eos[0];
  if (tokens.eos.size() > 1) eos = tokens.eos;
  json["pad_token_id"] = tokens.pad;
  const char* narrow_name = dtype == DType::kF16 ? "float16" : "bfloat16";
  json["torch_dtype"] = dtype == DType::kF32 ? "float32" : narrow_name;
  return json;
}

// People upload what is saved, so a field goes if any string in it is a path on somebody's disk.
bool holds_local_path(std::string_view value) {
  return std::ranges::any_of(std::array{R"("/)", R"("~/)", R"(:\\)"}, [&](const char* start) {
    return value.find(start) != std::string_view::npos;
  });
}

// Names that start with an underscore are transformers' notes about one session.
void keep_other_fields(const Json& json, Config& config) {
  const JsonValue own = print_own_fields(config, DType::kF32);
  for (const std::string& key : json.keys()) {
    if (own.contains(key) || key.starts_with('_') || std::ranges::count(kFieldsNotKept, key) > 0) {
      continue;
    }
    std::string value = json[key].dump();
    if (!holds_local_path(value)) config.other_fields.emplace(key, std::move(value));
  }
}

Config parse(std::string_view text, const std::string& source, bool is_new, bool refuses_strays) {
  const Json file = Json::parse(text, source, "correct the file");
  ConfigFields json(file);
  const Family& family = family_of(json);
  refuse_other_mathematics(json, family.architecture);
  const bool gpt2 = family.architecture == Architecture::kGpt2;
  Config config = gpt2 ? read_gpt2(json, family) : read_rotary(json, family);
  config.init_std = fraction_or(json["initializer_range"], 0, 0.02);
  config.special_tokens = read_special_tokens(json);
  if (refuses_strays) json.refuse_strays(family.model_type);
  if (!is_new) {
    refuse_other_files(json);
    if (json["bos_token_id"].is_absent()) config.special_tokens.bos = family.bos;
    if (json["eos_token_id"].is_absent() && family.eos) config.special_tokens.eos = {*family.eos};
  }
  keep_other_fields(file, config);
  return config;
}

}  // namespace

Config parse_config(std::string_view text, const std::string& source) {
  return parse(text, source, /*is_new=*/false, /*refuses_strays=*/false);
}

Config parse_new_config(std::string_view text, const std::string& source, bool refuses_strays) {
  return parse(text, source, /*is_new=*/true, refuses_strays);
}

std::string print_config(const Config& config, DType dtype) {
  JsonValue json = print_own_fields(config, dtype);
  // An ordered object looks up each key that it is given, which would take quadratic time.
  auto& fields = json.get_ref<JsonValue::object_t&>();
  for (const auto& [name, value] : config.other_fields) {
    fields.emplace_back(name, JsonValue::parse(value));
  }
  return json_page(json);
}

std::vector<std::string> config_differences(const Config& before, const Config& now) {
  JsonValue was = print_mathematics(before), is = print_mathematics(now), either = was;
  either.update(is);
  std::vector<std::string> found;
  for (const auto& field : either.items()) {
    const std::string& key = field.key();
    if (was[key] == is[key]) continue;
    found.push_back(
        fmt::format("{} was {} and is now {}", key, json_line(was[key]), json_line(is[key])));
  }
  return found;
}

std::vector<std::string> dropout_fields(const Config& config) {
  const bool gpt2 = config.architecture == Architecture::kGpt2;
  std::vector<std::string> names = {"attention_dropout"};
  if (gpt2) names = {"attn_pdrop", "embd_pdrop", "resid_pdrop"};
  std::erase_if(names, [&](const std::string& name) {
    const auto given = config.other_fields.find(name);
    if (given == config.other_fields.end()) return !gpt2;  // GPT-2's default is 0.1.
    return given->second == "0" || given->second == "0.0" || given->second == "null";
  });
  return names;
}

}  // namespace propane::model
