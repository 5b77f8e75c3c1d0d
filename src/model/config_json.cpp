#include "model/config_json.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "model/family.h"

namespace propane::model {
namespace {

// A save writes these in another form, or they describe the files that were read.
constexpr auto kFieldsNotKept = std::to_array<std::string_view>(
    {"rope_parameters", "rope_scaling", "original_max_position_embeddings", "partial_rotary_factor",
     "dtype", "name_or_path", "transformers_version", "transformers_weights"});

Config defaults_for(const Json& type) {
  std::vector<std::string_view> known;
  for (const auto& [architecture, family] : families()) {
    Config config = family.defaults;
    config.architecture = architecture;
    if (!type.is_null() && family.model_type == type.string()) return config;
    known.push_back(family.model_type);
  }
  type.refuse(
      type.is_null() ? "and must name the architecture" : "which propane does not implement",
      fmt::format("use a model of type {}", fmt::join(known, ", ")));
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

void refuse_other_mathematics(ConfigFields& json) {
  // transformers goes by model_type, so a class matters only if it names another task.
  for (const Json& name : json["architectures"].items()) {
    const std::string& text = name.string();
    if (text.find("For") != std::string::npos && !text.ends_with("ForCausalLM")) {
      refuse_unimplemented(name);
    }
  }
  refuse_if_set(json, {"rope_interleaved", "add_cross_attention", "is_encoder_decoder"});
  refuse_if_given(json, {"quantization_config", "quantization", "auto_map", "attention_chunk_size",
                         "kv_sharing_modes"});
  for (const char* name : {"pruned_heads", "per_layer_config"}) {
    if (!json[name].keys().empty()) refuse_unimplemented(json[name]);
  }
  refuse_if_cleared(json["is_causal"]);
}

SpecialTokens read_special_tokens(ConfigFields& json, const SpecialTokens& defaults) {
  // Some converted models have -1 for "none".
  const auto read = [](const Json& id, std::optional<int64_t> fallback) -> std::optional<int64_t> {
    if (id.is_absent()) return fallback;
    if (id.is_null() || id.integer(-1, kMaxVocabulary) < 0) return std::nullopt;
    return id.integer();
  };
  const Json eos = json["eos_token_id"];
  SpecialTokens tokens{.bos = read(json["bos_token_id"], defaults.bos),
                       .pad = read(json["pad_token_id"], defaults.pad)};
  if (eos.is_absent()) tokens.eos = defaults.eos;
  for (const Json& item : eos.is_array() ? eos.items() : std::vector{eos}) {
    if (const auto id = read(item, std::nullopt)) tokens.eos.push_back(*id);
  }
  return tokens;
}

// Prints the fields that decide what the model computes.
JsonValue print_mathematics(const Config& config) {
  const Family& family = family_of(config);
  JsonValue json = {{"architectures", std::vector{family.class_name}},
                    {"model_type", family.model_type},
                    {"vocab_size", config.vocab_size}};
  family.print(config, json);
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
  Config config = defaults_for(json["model_type"]);
  refuse_other_mathematics(json);
  config.tied = flag_or(json["tie_word_embeddings"], config.tied);
  config.init_std = fraction_or(json["initializer_range"], 0, config.init_std);
  config.special_tokens =
      read_special_tokens(json, is_new ? SpecialTokens{} : config.special_tokens);
  family_of(config).parse(json, config);
  if (config.layer_types.empty()) {
    for (const Json& type : json["layer_types"].items()) refuse_unless(type, {"full_attention"});
  }
  if (refuses_strays) json.refuse_strays(family_of(config).model_type);
  if (!is_new) refuse_other_files(json);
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

std::map<std::string, std::string> shaping_fields(const Config& config) {
  std::map<std::string, std::string> fields;
  const JsonValue json = print_mathematics(config);
  for (const auto& [name, value] : json.items()) {
    fields[name] = value.is_string() ? value.get<std::string>() : json_line(value);
  }
  fields.erase("architectures");  // It repeats model_type.
  return fields;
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
  std::vector<std::string> names = family_of(config).dropouts;
  std::erase_if(names, [&](const std::string& name) {
    const auto given = config.other_fields.find(name);
    if (given == config.other_fields.end()) return !family_of(config).drops_out_by_default;
    return given->second == "0" || given->second == "0.0" || given->second == "null";
  });
  return names;
}

}  // namespace propane::model
