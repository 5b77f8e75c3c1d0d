// What each save of a run writes: its checkpoint, its model and card, and with LoRA its adapter.
#pragma once

#include <functional>
#include <optional>

#include "commands/model_card.h"
#include "formats/adapter.h"
#include "formats/hf_folder.h"
#include "runtime/weight_store.h"
#include "train/run_folder.h"

namespace propane::commands {

// This is the frozen model under a run's adapters.
struct Base {
  formats::AdapterConfig adapter;
  std::vector<graph::Parameter> parameters;
  runtime::ReadFrozen read;
  std::function<void()> check_unchanged;  // Throws Error if `read` no longer gives that model.
  bool merges = true;
};

class Saver {
 public:
  // `folder` and `recipe` must outlive it.
  Saver(train::RunFolder& folder, const train::Recipe& recipe, formats::Files tokenizer,
        std::optional<Base> base, ModelCard card)
      : folder_(folder),
        recipe_(recipe),
        tokenizer_(std::move(tokenizer)),
        base_(std::move(base)),
        card_(std::move(card)) {}

  void save(const train::State& state);
  void save_best(const train::State& state) const;

 private:
  void write_model(const train::State& state);
  // Writes what the run trains: the whole model, or with LoRA the adapter.
  void write_trained(const std::filesystem::path& folder, const train::State& state) const;
  void write_merged(const std::filesystem::path& folder, const train::State& state) const;
  void write_tokenizer(const std::filesystem::path& folder) const;

  train::RunFolder& folder_;
  const train::Recipe& recipe_;
  formats::Files tokenizer_;
  std::optional<Base> base_;
  ModelCard card_;
};

}  // namespace propane::commands
