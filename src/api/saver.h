// What each save of a run writes, besides its checkpoint.
#pragma once

#include <optional>

#include "formats/adapter.h"
#include "formats/hf_folder.h"
#include "runtime/frozen_weights.h"
#include "train/run_folder.h"

namespace propane::api {

// The model under a run's adapters.
struct Base {
  formats::AdapterConfig adapter;
  std::vector<graph::Parameter> parameters;
  runtime::ReadFrozen read;
};

class Saver {
 public:
  // Merging and training both take time in proportion to the model's size, so a count of tokens
  // between merges keeps their share of the run small for any model.
  static constexpr int64_t kTokensBetweenMerges = 1 << 16;

  Saver(train::RunFolder& folder, const train::Recipe& recipe, formats::Files tokenizer,
        std::optional<Base> base, int64_t tokens_per_step);

  // With a base, saves that follow each other closely leave the merged model as it was.
  void save(const train::State& state);
  // After the last save: brings the merged model up to it.
  void finish(const train::State& state);

 private:
  void write_model(const train::State& state);

  train::RunFolder& folder_;
  const train::Recipe& recipe_;
  formats::Files tokenizer_;
  std::optional<Base> base_;
  int64_t steps_between_merges_;
  std::optional<int64_t> model_step_;  // Of the model last written by this process.
};

}  // namespace propane::api
