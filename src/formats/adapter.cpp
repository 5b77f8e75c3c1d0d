#include "formats/adapter.h"

#include <algorithm>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/json_writer.h"
#include "formats/base_model.h"
#include "formats/safetensors.h"
#include "model/decoder.h"
#include "model/family.h"

namespace propane::formats {
namespace {

// Old versions of peft refuse a field that they do not know, so newer fields appear only if needed.
std::string print_adapter_config(const AdapterConfig& config) {
  const model::Lora& lora = config.lora;
  JsonValue json = {
      {"peft_type", "LORA"},
      {"task_type", "CAUSAL_LM"},
      {"base_model_name_or_path", config.base},
      {"revision", config.revision},
      {"r", lora.rank},
      {"lora_alpha", JsonValue::parse(fmt::format("{}", lora.alpha))},  // It stays whole if it can.
      {"lora_dropout", lora.dropout},
      {"target_modules", lora.targets},
      {"bias", "none"},
      {"fan_in_fan_out", config.is_base_transposed},
      {"inference_mode", true},
  };
  for (const auto& [table, rows] : config.token_rows) {
    json["trainable_token_indices"][table] = lora.tokens;
  }
  return json_page(json);
}

}  // namespace

AdapterConfig describe_adapter(const model::Config& config, const model::Lora& lora,
                               const std::optional<std::filesystem::path>& folder,
                               const model::ReadRows& read) {
  AdapterConfig adapter{.lora = lora,
                        .is_base_transposed = family_of(config).transposes_projections,
                        .fingerprint = fingerprint_base(config, read)};
  if (folder) std::tie(adapter.base, adapter.revision) = name_base(*folder);
  if (lora.tokens.empty()) return adapter;
  for (const std::string& table : model::token_tables(config)) {
    adapter.token_rows[table] = read_token_rows(config, read, table, lora.tokens);
  }
  return adapter;
}

void write_adapter(const std::filesystem::path& folder, const AdapterConfig& config,
                   std::span<const graph::Parameter> parameters, std::span<const float> weights) {
  make_folder(folder);
  write_file(folder / kAdapterConfigFile, print_adapter_config(config));
  auto token_rows = config.token_rows;
  std::vector<TensorToWrite> tensors;
  tensors.reserve(parameters.size());
  for (const graph::Parameter& parameter : parameters) {
    const auto values = weights.subspan(parameter.offset, parameter.shape.elements());
    if (parameter.role != graph::Role::kTokenDeltas) {
      tensors.push_back({kPeftPrefix + parameter.name, parameter.shape, values});
      continue;
    }
    std::vector<float>& rows = token_rows.at(parameter.module);
    std::ranges::transform(rows, values, rows.begin(), std::plus());
    tensors.push_back({kPeftPrefix + parameter.module + kPeftTokenRows, parameter.shape, rows});
  }
  AtomicFile file(folder / kAdapterWeightsFile);
  write_safetensors(tensors, [&](Bytes piece) { file.write(piece); },
                    {{kFingerprintKey, config.fingerprint}});
  file.commit();
}

}  // namespace propane::formats
