// What `--model` names.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/notice.h"
#include "commands/devices.h"
#include "formats/hf_folder.h"
#include "graph/model.h"
#include "model/config.h"
#include "runtime/tensor_set.h"

namespace propane::commands {

struct ModelSource {
  std::string name;
  model::Config config;
  std::optional<std::filesystem::path> folder;  // Of a Hugging Face model.
  std::optional<std::filesystem::path> file;    // A llama2.c model or a maderix/ANE checkpoint.
  std::filesystem::path adapter;  // Or empty. Its tokenizer's files take the place of the model's.
  // Mapped and checked when they are first needed. Not for callers.
  mutable std::shared_ptr<const formats::StoredWeights> stored;
  mutable std::function<void()> pending_download;

  // What to download of a hub model at once; the tokenizer takes in the config. The weights wait
  // until they are needed, so that a mistake elsewhere is found without them.
  enum class Need { kConfig, kTokenizer };

  // Reads the config alone. Throws Error.
  static ModelSource find(const std::string& name, const Notify& notify,
                          Need need = Need::kTokenizer);
  // For training. With `resumes`, a checkpoint settles which model is meant, so nothing is refused
  // for being in doubt.
  static ModelSource find_for_run(const std::string& name, bool resumes, const Notify& notify);
  // For generating with `--adapter`, which may be empty.
  static ModelSource find_with_adapter(const std::string& name,
                                       const std::filesystem::path& adapter, const Notify& notify);

  [[nodiscard]] bool is_random() const { return !folder && !file; }
  // The weights of build_decoder(config), with config.residual_scale taken out of trained ones so
  // that the model computes what it did. The reader outlives this, and holds next to no memory.
  // Throws Error if the files are not those of the config.
  [[nodiscard]] Frozen weights(uint64_t seed) const;
  // That of weights(), or the narrowest that it could be if they have yet to be downloaded.
  [[nodiscard]] DType least_dtype() const;
  // Of the weights' files, or "random weights".
  [[nodiscard]] std::string fingerprint() const;
  // Brings a hub model's weights now. The members that read them do so themselves.
  void download_weights() const;
  // Every file that the model may be read from, but for shards that are yet to be downloaded.
  [[nodiscard]] std::vector<std::filesystem::path> paths() const;
  // Where the model's own tokenizer is, or would be; empty if there is no such place.
  [[nodiscard]] std::filesystem::path tokenizer_path() const;
  // The model's own tokenizer, as the files of a Hugging Face folder; empty if it has none.
  [[nodiscard]] formats::Files tokenizer_files() const;

  // All of weights(seed).
  void load(uint64_t seed, runtime::TensorSet& weights) const;
  // For using a model as it is, where random weights may be a surprise.
  void warn_if_random(const Notify& notify) const;

  // `--seq-len`, or its default. Throws Error past the end of learned positions.
  [[nodiscard]] int64_t sequence_length(std::optional<int64_t> asked, const Notify& notify,
                                        std::string_view flag = "--seq-len") const;
};

}  // namespace propane::commands
