#include "api/saver.h"

#include "train/adapters.h"

namespace propane::api {

Saver::Saver(train::RunFolder& folder, const train::Recipe& recipe, formats::Files tokenizer,
             std::optional<Base> base, int64_t tokens_per_step)
    : folder_(folder),
      recipe_(recipe),
      tokenizer_(std::move(tokenizer)),
      base_(std::move(base)),
      steps_between_merges_(ceil_div(kTokensBetweenMerges, tokens_per_step)) {}

void Saver::save(const train::State& state) {
  folder_.save_checkpoint(recipe_, state);
  if (base_) {
    formats::write_adapter(folder_.adapter_path(), base_->adapter, state.weights.parameters(),
                           state.weights.all());
    if (model_step_ && state.progress.step - *model_step_ < steps_between_merges_) return;
  }
  write_model(state);
}

void Saver::finish(const train::State& state) {
  if (model_step_ != state.progress.step) write_model(state);
}

void Saver::write_model(const train::State& state) {
  const model::ReadRows read = base_ ? train::merge(base_->read, base_->adapter.lora, state.weights)
                                     : model::rows_of(state.weights.all());
  formats::write_hf_folder(folder_.path(), recipe_.config,
                           base_ ? base_->parameters : state.weights.parameters(), read,
                           tokenizer_);
  model_step_ = state.progress.step;
}

}  // namespace propane::api
