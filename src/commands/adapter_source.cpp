#include "commands/adapter_source.h"

#include "base/error.h"
#include "base/json.h"
#include "base/staged_folder.h"
#include "formats/adapter.h"
#include "formats/adapter_settings.h"
#include "formats/base_model.h"
#include "model/decoder.h"
#include "train/adapters.h"
#include "train/run_folder.h"

namespace propane::commands {

namespace fs = std::filesystem;

std::optional<formats::Adapter> read_adapter(const ModelSource& source, int64_t seed,
                                             const Notify& notify) {
  if (source.adapter.empty()) return std::nullopt;
  const fs::path folder = source.adapter_folders().back();
  if (!exists(folder / formats::kAdapterConfigFile)) {
    throw Error(
        "--adapter {}: {}; give a folder that peft or mlx-lm saved, or a run with --lora-rank",
        folder.string(),
        exists(folder) ? fmt::format("is no folder with an {}", formats::kAdapterConfigFile)
                       : "does not exist");
  }
  formats::Adapter adapter(folder, source.config);
  const std::string& base = adapter.base();
  const fs::path model = source.folder.value_or(source.name);
  const bool named = base == source.name || same_file(base, model) ||
                     (source.folder && base == formats::name_base(*source.folder).first);
  if (!named && same_file(folder, model / train::RunFolder::kAdapter) &&
      exists(model / train::RunFolder::kMetrics)) {
    throw Error(
        "--adapter {}: is merged into {} already; leave the flag out, or give its base as "
        "--model",
        folder.string(), source.name);
  }
  if (!adapter.fingerprint().empty()) {
    const std::string found = formats::fingerprint_base(source.config, source.weights(seed).read);
    if (formats::same_base(adapter.fingerprint(), found)) return adapter;
    throw Error(
        "--adapter {}: was trained on other weights than {} has; give its base{} as --model",
        folder.string(), source.name, named || base.empty() ? "" : ", " + to_json(base) + ",");
  }
  // A name proves nothing, since one model goes by many.
  if (!named && !base.empty()) {
    notify(fmt::format("the adapter names {} as its base, not {}", to_json(base), source.name));
  }
  return adapter;
}

AdaptedWeights::AdaptedWeights(const ModelSource& source, int64_t seed,
                               const std::optional<formats::Adapter>& adapter)
    : lora_(adapter ? adapter->lora() : model::Lora{}),
      model_(model::build_decoder(source.config, lora_)),
      trained_(model_.parameters()),
      store_(model_, trained_, source.weights(seed)) {
  if (!adapter) return;
  if (!source.adapter_checkpoint) {
    adapter->load(model_.parameters(), store_.frozen().read, trained_.all());
    return;
  }
  // A checkpoint's B lacks any factor that the reader of adapters multiplies in.
  const formats::AdapterSettings settings(source.adapter_folders().back() /
                                          formats::kAdapterConfigFile);
  formats::StoredWeights saved = source.adapter_checkpoint->map(model_.parameters());
  for (const graph::Parameter& parameter : model_.parameters()) {
    if (parameter.role == graph::Role::kAdapterB)
      saved.tensors.at(parameter.name).factor =
          static_cast<float>(settings.scale(parameter.module)) / lora_.scale();
    saved.read(parameter, 0, trained_[parameter]);
  }
}

model::ReadRows AdaptedWeights::merged() const {
  return train::merge(store_.frozen().read, lora_, trained_);
}

}  // namespace propane::commands
