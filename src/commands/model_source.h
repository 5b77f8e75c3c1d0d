// What `--model` names.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/json.h"
#include "base/notice.h"
#include "formats/hf_folder.h"
#include "graph/model.h"
#include "model/config.h"
#include "runtime/weight_store.h"

namespace propane::train {
class CheckpointWeights;
}  // namespace propane::train

namespace propane::commands {

using runtime::Frozen;

struct ModelSource {
  std::string name;
  model::Config config;
  // It is set for a Hugging Face model, and for a checkpoint that lies in its run.
  std::optional<std::filesystem::path> folder;
  std::optional<std::filesystem::path> file;  // It is a llama2.c or maderix/ANE checkpoint.
  std::filesystem::path adapter;  // If it is set, its tokenizer's files replace the model's.
  // If it is set, its weights replace those in the adapter's folder.
  std::shared_ptr<const train::CheckpointWeights> adapter_checkpoint;
  // The weights are mapped and checked on first use. Callers should not touch this.
  mutable std::shared_ptr<const formats::StoredWeights> stored;
  mutable std::function<void()> pending_download;

  // Says what to download of a hub model at once; kTokenizer includes the config. The weights wait
  // until they are needed, so that a mistake elsewhere is found without them.
  enum class Need { kConfig, kTokenizer };

  // Reads the config alone. Throws Error.
  static ModelSource find(const std::string& name, const Notify& notify,
                          Need need = Need::kTokenizer);
  // Finds a model to train. With `resumes`, a checkpoint settles which model is meant, so nothing
  // is refused for being in doubt.
  static ModelSource find_for_run(const std::string& name, bool resumes, const Notify& notify);
  // Finds a model to use as it is. `adapter` may be empty. Either may be a checkpoint: that of a
  // run with LoRA stands for its base and its adapter.
  static ModelSource find_with_adapter(const std::string& name,
                                       const std::filesystem::path& adapter, const Notify& notify);

  [[nodiscard]] bool is_random() const { return !folder && !stored; }
  // Returns the weights of build_decoder(config), with config.residual_scale taken out of trained
  // ones so that the model computes what it did. The reader outlives this, and holds next to no
  // memory. Throws Error if the files are not those of the config.
  [[nodiscard]] Frozen weights(uint64_t seed) const;
  // Returns the type of weights(), or the narrowest that it could be before they are downloaded.
  [[nodiscard]] DType least_dtype() const;
  // Returns the fingerprint of the weights' files, or "random weights".
  [[nodiscard]] std::string fingerprint() const;
  // Downloads a hub model's weights now. The members that read them do so themselves.
  void download_weights() const;
  // Lists every file that the model may be read from, except shards that are not downloaded yet.
  [[nodiscard]] std::vector<std::filesystem::path> paths() const;
  // Lists the adapter's own folder last, after the run that holds it, if any.
  [[nodiscard]] std::vector<std::filesystem::path> adapter_folders() const;
  // Returns where the model's own tokenizer is or would be, or else an empty path.
  [[nodiscard]] std::filesystem::path tokenizer_path() const;
  // Returns the model's own tokenizer, if it has one, as the files of a Hugging Face folder.
  [[nodiscard]] formats::Files tokenizer_files() const;

  // Returns generation_config.json, or else config.json, where older models keep those settings.
  [[nodiscard]] Json generation_settings() const;

  // Loads all of weights(seed).
  void load(uint64_t seed, runtime::TensorSet& weights) const;
  // Call this where a model is used as it is, and random weights may be a surprise.
  void warn_if_random(const Notify& notify) const;

  // Returns `--seq-len`, or its default. Throws Error past the end of learned positions.
  [[nodiscard]] int64_t sequence_length(std::optional<int64_t> asked, const Notify& notify,
                                        std::string_view flag = "--seq-len") const;
};

}  // namespace propane::commands
