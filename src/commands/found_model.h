// A model that is to be scored or exported, with its adapter and its tokenizer.
#pragma once

#include "commands/adapter_source.h"
#include "commands/shared_flags.h"
#include "commands/tokenizer_source.h"

namespace propane::commands {

// It refers to a FoundModel, or to a model that is loaded for generation.
struct ModelParts {
  const ModelSource& source;
  const TokenizerSource& tokenizer;
  std::function<AdaptedWeights&()> weights;  // It may download them, so check all else first.
};

struct ModelOptions {
  std::string model;
  std::filesystem::path adapter;
  std::string tokenizer;  // The default is the model's own.
  int64_t seed = 0;
};

void add_model_flags(Command& command, ModelOptions& options);

class FoundModel {
 public:
  // Reads no weights. Throws Error.
  FoundModel(const ModelOptions& options, Notify notify);

  [[nodiscard]] ModelParts parts();

 private:
  int64_t seed_;
  Notify notify_;
  ModelSource source_;
  TokenizerSource tokenizer_;
  std::optional<AdaptedWeights> weights_;
};

}  // namespace propane::commands
