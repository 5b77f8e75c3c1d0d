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
  if (base_) {
    runtime::TensorSet all(base_->parameters);
    const auto read = train::merge(base_->read, base_->adapter.lora, state.weights);
    for (const auto& p : base_->parameters) read(p, 0, all[p]);
    formats::write_hf_folder(folder_.path(), recipe_.config, base_->parameters, all.all(),
                             tokenizer_);
  } else {
    formats::write_hf_folder(folder_.path(), recipe_.config, state.weights.parameters(),
                             state.weights.all(), tokenizer_);
  }
  model_step_ = state.progress.step;
}

}  // namespace propane::api
