#include "formats/adapter_settings.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <cmath>
#include <memory>
#include <optional>
#include <set>

#include "base/json_writer.h"
#include "base/text_input.h"
#include "model/decoder.h"

namespace propane::formats {
namespace {

constexpr int64_t kMaxRank = 4096;
constexpr double kMaxScale = 1e9;
constexpr int kPeftDefault = 8;  // It holds for both r and lora_alpha.

using Names = std::set<std::string_view>;

bool is_set(const Json& field) {
  return !field.is_null() && !Names{"false", "\"none\"", "[]", "{}"}.contains(field.dump());
}

// peft switches each variant of LoRA on by a use_* or *_config field, so later ones are caught too.
bool changes_lora(const std::string& field) {
  // All but the first only affect initialization, which init_lora_weights names.
  const Names plain = {"use_rslora",   "eva_config",   "loftq_config",
                       "corda_config", "astra_config", "lora_ga_config"};
  const Names more = {"bias",
                      "lora_bias",
                      "modules_to_save",
                      "layer_replication",
                      "target_parameters",
                      "alora_invocation_tokens"};
  return more.contains(field) ||
         ((field.starts_with("use_") || field.ends_with("_config")) && !plain.contains(field));
}

// Matches as peft does. Returns nothing if `key` is not a regular expression, or takes too long.
std::optional<bool> names_module(const std::string& key, const std::string& module) {
  const std::string pattern = "(.*\\.)?(" + key + ")$";
  const auto bytes = [](const std::string& text) {
    return reinterpret_cast<PCRE2_SPTR>(text.data());
  };
  int error = 0;
  size_t offset = 0;
  const std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code(
      pcre2_compile(bytes(pattern), pattern.size(), PCRE2_ANCHORED, &error, &offset, nullptr),
      pcre2_code_free);
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const int result =
      pcre2_match(code.get(), bytes(module), module.size(), 0, 0, match.get(), nullptr);
  if (result < PCRE2_ERROR_NOMATCH) return std::nullopt;
  return result >= 0;
}

}  // namespace

AdapterSettings::AdapterSettings(const std::filesystem::path& path)
    : AdapterSettings(read_text(path), path.string()) {}

AdapterSettings::AdapterSettings(const std::string& text, const std::string& source)
    : json_(Json::parse(text, source, "give an adapter as peft or mlx-lm saved it")) {
  if (is_mlx()) {
    const Json kind = json_["fine_tune_type"];
    if (!kind.is_null() && kind.string() != "lora") kind.refuse("not lora", how_to_merge());
    return;
  }
  check_peft();
  // The first key that matches wins, and Json sorts them.
  JsonValue ordered = JsonValue::parse(text);
  for (const char* pattern : {"rank_pattern", "alpha_pattern"}) {
    std::vector<std::string>& keys = pattern_keys_[pattern];
    for (const auto& entry : ordered[pattern].items()) keys.push_back(entry.key());
  }
}

void AdapterSettings::check_peft() const {
  if (json_["peft_type"].string() != "LORA") json_["peft_type"].refuse("not LORA", how_to_merge());
  for (const std::string& field : json_.keys()) {
    if (changes_lora(field) && is_set(json_[field])) {
      json_[field].refuse("which is more than plain LoRA", how_to_merge());
    }
  }
  // With other initializations, such as PiSSA, peft changes the base as it loads the adapter.
  const Names plain = {"true", "\"gaussian\"", "\"eva\"", "\"orthogonal\"", "\"mica\"", "\"nora\""};
  const Json start = json_["init_lora_weights"];
  if (is_set(start) && !plain.contains(ascii_lower(start.dump()))) {
    start.refuse("which is not a start that leaves the base model as it is", how_to_merge());
  }
}

bool AdapterSettings::is_mlx() const {
  return json_["peft_type"].is_null() && !json_["lora_parameters"].is_null();
}

const char* AdapterSettings::how_to_merge() const {
  return is_mlx() ? "merge it with mlx_lm.fuse, and give the result as the model"
                  : "merge it with peft's merge_and_unload(), and give the result as the model";
}

std::string AdapterSettings::base() const {
  const Json name = json_[is_mlx() ? "model" : "base_model_name_or_path"];
  return name.is_null() ? "" : name.string();
}

Json AdapterSettings::setting_for(const std::string& module, const char* pattern,
                                  const char* field) const {
  for (const std::string& key : pattern_keys_.at(pattern)) {
    const std::optional<bool> matches = names_module(key, module);
    if (!matches) json_[pattern][key].refuse("but its key is not a usable regular expression");
    if (*matches) return json_[pattern][key];
  }
  return json_[field];
}

int64_t AdapterSettings::rank(const std::string& module) const {
  if (is_mlx()) return json_["lora_parameters"]["rank"].integer(1, kMaxRank);
  const Json rank = setting_for(module, "rank_pattern", "r");
  return rank.is_absent() ? kPeftDefault : rank.integer(1, kMaxRank);
}

double AdapterSettings::scale(const std::string& module) const {
  if (is_mlx()) return json_["lora_parameters"]["scale"].number(-kMaxScale, kMaxScale);
  const Json alpha = setting_for(module, "alpha_pattern", "lora_alpha");
  const auto r = static_cast<double>(rank(module));
  return (alpha.is_absent() ? kPeftDefault : alpha.number(-kMaxScale, kMaxScale)) /
         (is_set(json_["use_rslora"]) && json_["use_rslora"].boolean() ? std::sqrt(r) : r);
}

std::map<std::string, std::vector<int32_t>> AdapterSettings::tokens(
    const model::Config& config) const {
  const Json field = json_["trainable_token_indices"];
  if (!is_set(field)) return {};
  const auto ids = [&](const Json& list) {
    std::vector<int32_t> tokens;
    for (const Json& id : list.items()) {
      tokens.push_back(static_cast<int32_t>(id.integer(0, config.vocab_size - 1)));
    }
    return tokens;
  };
  const std::string embedding = model::token_tables(config).front(), classifier = "lm_head";
  if (field.is_array()) return {{embedding, ids(field)}};

  std::map<std::string, std::vector<int32_t>> tables;
  for (const std::string& key : field.keys()) {
    if (!embedding.ends_with(key) && !classifier.ends_with(key)) {
      field[key].refuse("but only the embedding and the classifier have tokens", how_to_merge());
    }
    tables[embedding.ends_with(key) ? embedding : classifier] = ids(field[key]);
  }
  if (config.tied && tables.contains(classifier)) {
    if (tables[classifier] != tables[embedding]) {
      field.refuse("which unties the classifier from the embedding", how_to_merge());
    }
    tables.erase(classifier);
  }
  return tables;
}

}  // namespace propane::formats
