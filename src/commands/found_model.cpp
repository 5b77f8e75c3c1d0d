#include "commands/found_model.h"

namespace propane::commands {

void add_model_flags(Command& command, ModelOptions& options) {
  add_model(command, options.model).required();
  add_adapter(command, options.adapter);
  add_tokenizer(command, options.tokenizer);
  add_seed(command, options.seed);
}

FoundModel::FoundModel(const ModelOptions& options, Notify notify)
    : seed_(options.seed),
      notify_(std::move(notify)),
      source_(ModelSource::find_with_adapter(options.model, options.adapter, notify_)),
      tokenizer_(options.tokenizer, &source_, notify_) {
  tokenizer_.resize_preset(source_);
}

ModelParts FoundModel::parts() {
  return {source_, tokenizer_, [this]() -> AdaptedWeights& {
            return weights_ ? *weights_ : weights_.emplace(source_, seed_, notify_);
          }};
}

}  // namespace propane::commands
