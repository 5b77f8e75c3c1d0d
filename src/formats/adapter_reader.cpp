#include "formats/adapter_reader.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "formats/adapter.h"
#include "formats/safetensors.h"
#include "formats/stored_weights.h"
#include "model/decoder.h"
#include "model/weights.h"

namespace propane::formats {
namespace {

constexpr std::string_view kPrefix = "base_model.model.";
constexpr std::string_view kFirst = ".lora_A.weight", kSecond = ".lora_B.weight";
constexpr int64_t kMaxRank = 4096;
constexpr const char* kMergeIt =
    "merge it into its model with peft's merge_and_unload(), and give that as --model";
constexpr const char* kWrongBase = "give the model that it was trained on as --model";

bool is_set(const Json& field) {
  const std::set<std::string> unset = {"false", "\"none\"", "[]", "{}"};
  return !field.is_null() && !unset.contains(field.dump());
}

Json read_config(const std::filesystem::path& path) {
  const MappedFile file(path);
  const std::string_view text = file.text();
  Json config = Json::parse(text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0), path.string(),
                            "give an adapter as peft saved it");
  if (config["peft_type"].string() != "LORA") config["peft_type"].refuse("not LORA", kMergeIt);
  for (const char* name : {"use_dora", "use_qalora", "use_bdlora", "lora_bias", "bias",
                           "modules_to_save", "layer_replication", "trainable_token_indices",
                           "target_parameters", "alora_invocation_tokens", "arrow_config"}) {
    if (is_set(config[name])) config[name].refuse("which is more than plain LoRA", kMergeIt);
  }
  // peft changes the base's weights as it loads one of these.
  const Json start = config["init_lora_weights"];
  for (const char* name : {"\"pissa", "\"olora", "\"corda", "\"loftq", "\"lora_ga"}) {
    if (!start.is_null() && start.dump().starts_with(name)) {
      start.refuse("which changes the base model", kMergeIt);
    }
  }
  return config;
}

// What a pattern gives for a module. Its keys are regular expressions for the end of the name.
Json setting_for(const Json& pattern, const Json& fallback, const std::string& module) {
  std::vector<Json> found;
  for (const std::string& key : pattern.keys()) {
    if (key.find_first_of("^$*+?()[]{}|\\") != std::string::npos) {
      pattern.refuse("and propane reads only plain names there", kMergeIt);
    }
    if (("." + module).ends_with("." + key)) found.push_back(pattern[key]);
  }
  if (found.size() > 1) pattern.refuse("which names " + module + " twice", "keep one of them");
  return found.empty() ? fallback : found[0];
}

}  // namespace

Adapter::Adapter(const std::filesystem::path& folder, const model::Config& config) {
  const Json json = read_config(folder / kAdapterConfigFile);
  if (const Json base = json["base_model_name_or_path"]; !base.is_null()) base_ = base.string();
  const bool stabilized = !json["use_rslora"].is_null() && json["use_rslora"].boolean();
  if (!exists(folder / kAdapterWeightsFile) && exists(folder / "adapter_model.bin")) {
    throw Error("{}: has its weights as a pickle; save it again with safe_serialization=True",
                folder.string());
  }
  const WeightFile file(folder / kAdapterWeightsFile);
  const Safetensors stored(file.bytes(), file.name());

  const std::vector<std::string> names = model::projection_names(config);
  const graph::Model model = model::build_decoder(config);
  std::set<std::string> targets;
  for (const graph::Parameter& weight : model.parameters()) {
    const std::string module = weight.name.substr(0, weight.name.rfind('.'));
    const std::string projection = module.substr(module.rfind('.') + 1);
    const std::string first = module + std::string(kFirst), second = module + std::string(kSecond);
    const auto is_stored = [&](const std::string& name) {
      return stored.tensors().contains(std::string(kPrefix) + name);
    };
    if (weight.shape.rank() != 2 || std::ranges::count(names, projection) == 0) continue;
    if (!is_stored(first) && !is_stored(second)) continue;

    const int64_t rank = setting_for(json["rank_pattern"], json["r"], module).integer(1, kMaxRank);
    const double alpha =
        setting_for(json["alpha_pattern"], json["lora_alpha"], module).number(-1e9, 1e9);
    const auto read = [&](const std::string& name, const Shape& shape, double scale) {
      const std::string full = std::string(kPrefix) + name;
      if (!is_stored(name)) throw Error("{}: has no {}; save it again", file.name(), full);
      if (const Shape& has = stored.tensors().at(full).shape; has != shape) {
        throw Error("{}: {} is {}, but this model at rank {} needs {}; {}", file.name(), full,
                    has.str(), rank, shape.str(), kWrongBase);
      }
      Factor& factor = factors_[name] = {shape.cols(), std::vector<float>(shape.elements())};
      stored.read(full, shape, factor.values);
      for (float& value : factor.values) value *= static_cast<float>(scale);
      if (!model::all_finite(factor.values)) {
        throw Error("{}: {} is not finite; use an adapter from before training diverged",
                    file.name(), full);
      }
    };
    read(first, {rank, weight.shape.cols()}, 1);
    read(second, {weight.shape.rows(), rank},
         alpha / (stabilized ? std::sqrt(rank) : static_cast<double>(rank)));
    targets.insert(projection);
    lora_.rank = std::max(lora_.rank, rank);
  }
  for (const auto& [name, tensor] : stored.tensors()) {
    if (name.starts_with(kPrefix) && factors_.contains(name.substr(kPrefix.size()))) continue;
    throw Error("{}: {} is not LoRA for a projection in this model's layers; {}, or {}",
                file.name(), to_json(name), kWrongBase, kMergeIt);
  }
  if (factors_.empty()) throw Error("{}: has no tensors; save the adapter again", file.name());
  lora_.alpha = static_cast<double>(lora_.rank);
  lora_.targets.assign(targets.begin(), targets.end());
}

void Adapter::load(std::span<const graph::Parameter> parameters, std::span<float> weights) const {
  for (const graph::Parameter& parameter : parameters) {
    const auto found = factors_.find(parameter.name);
    if (found == factors_.end()) continue;
    const auto& [cols, values] = found->second;
    for (int64_t row = 0; row < std::ssize(values) / cols; ++row) {
      std::copy_n(&values[row * cols], cols,
                  &weights[parameter.offset + row * parameter.shape.cols()]);
    }
  }
}

}  // namespace propane::formats
