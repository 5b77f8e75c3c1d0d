#include "formats/adapter.h"

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/json.h"
#include "formats/safetensors.h"

namespace propane::formats {
namespace {

// Only fields that every version of peft knows.
std::string print_adapter_config(const AdapterConfig& config) {
  return JsonObject()
      .add("peft_type", "LORA")
      .add("task_type", "CAUSAL_LM")
      .add("base_model_name_or_path", config.base)
      .add("r", config.lora.rank)
      .add_raw("lora_alpha", fmt::format("{}", config.lora.alpha))  // Whole where it can be.
      .add("lora_dropout", 0.0)
      .add("target_modules", config.lora.targets)
      .add("bias", "none")
      // It describes the base's weights; A and B lie the same way in every family.
      .add("fan_in_fan_out", config.architecture == model::Architecture::kGpt2)
      .add("inference_mode", true)
      .page();
}

}  // namespace

void write_adapter(const std::filesystem::path& folder, const AdapterConfig& config,
                   std::span<const graph::Parameter> parameters, std::span<const float> weights) {
  make_folder(folder);
  write_file(folder / kAdapterConfigFile, print_adapter_config(config));
  std::vector<TensorToWrite> tensors;
  tensors.reserve(parameters.size());
  for (const graph::Parameter& parameter : parameters) {
    tensors.push_back({"base_model.model." + parameter.name, parameter.shape,
                       weights.subspan(parameter.offset, parameter.shape.elements())});
  }
  AtomicFile file(folder / kAdapterWeightsFile);
  write_safetensors(tensors, [&](Bytes piece) { file.write(piece); });
  file.commit();
}

}  // namespace propane::formats
