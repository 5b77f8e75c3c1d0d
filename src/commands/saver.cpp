#include "commands/saver.h"

#include "base/atomic_file.h"
#include "base/staged_folder.h"
#include "train/adapters.h"

namespace propane::commands {

void Saver::save(const train::State& state) {
  folder_.save_checkpoint(recipe_, state);
  write_model(state);
}

void Saver::save_best(const train::State& state) const {
  folder_.best().replace(base_ ? formats::kAdapterWeightsFile : formats::kWeightsFile,
                         [&](const std::filesystem::path& into) { write_trained(into, state); });
}

// Everything is written aside first, so that a failure leaves the last model and its adapter.
void Saver::write_model(const train::State& state) {
  const std::filesystem::path folder = folder_.path();
  std::vector<std::string> replaced = {std::string(formats::kWeightsFile),
                                       std::string(formats::kConfigFile)};
  if (folder_.holds_old_model()) replaced = train::RunFolder::model_names(folder);
  StagedFolder model(folder, replaced, {}, /*overwrite=*/true);
  std::optional<StagedFolder> adapter;
  if (base_) {
    write_merged(model.path(), state);
    adapter.emplace(folder / train::RunFolder::kAdapter,
                    std::vector{std::string(formats::kAdapterWeightsFile)},
                    std::vector<std::filesystem::path>{}, true);
  }
  write_trained(adapter ? adapter->path() : model.path(), state);
  model.commit();
  if (adapter) adapter->commit();
  card_.write(folder, recipe_, state.progress);
  folder_.forget_old_model();
}

void Saver::write_trained(const std::filesystem::path& folder, const train::State& state) const {
  const runtime::TensorSet& weights = state.weights;
  if (!base_) {
    return formats::write_hf_folder(folder, recipe_.config, weights.parameters(), weights.all(),
                                    tokenizer_);
  }
  formats::write_adapter(folder, base_->adapter, weights.parameters(), weights.all());
  // An adapter that is copied elsewhere still needs the template and the end tokens that it
  // learned.
  write_tokenizer(folder);
}

void Saver::write_merged(const std::filesystem::path& folder, const train::State& state) const {
  if (!base_->merges)
    return write_tokenizer(folder);  // A run has its tokenizer at the top either way.
  base_->check_unchanged();
  formats::write_hf_folder(folder, recipe_.config, base_->parameters,
                           train::merge(base_->read, base_->adapter.lora, state.weights),
                           tokenizer_);
  base_->check_unchanged();
}

void Saver::write_tokenizer(const std::filesystem::path& folder) const {
  for (const auto& [name, contents] : tokenizer_) {
    make_folder((folder / name).parent_path());
    write_file(folder / name, contents);
  }
}

}  // namespace propane::commands
