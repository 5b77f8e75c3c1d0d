// Decides where a model stops. Generation and every writer of a model take their end tokens from
// here, so that the model stops at the same place in every tool.
#pragma once

#include <optional>
#include <span>

#include "commands/tokenizer_source.h"

namespace propane::commands {

// Returns the id that ends a document in training data, if there is one. `model` may be null.
// Throws Error unless the tokenizer can be run.
std::optional<int32_t> end_of_text(const ModelSource* model, const TokenizerSource& tokenizer);

// Returns the special tokens of `model` under `tokenizer`. Its `eos` lists every id that ends a
// generated text: first `taught`, the ids that ended the training rows or parted the documents, and
// then those that the model already stopped at. Throws Error.
model::SpecialTokens special_tokens(const ModelSource& model, const TokenizerSource& tokenizer,
                                    std::span<const int32_t> taught = {});

// Returns the `taught` ids of the model's adapter, if it has one. Throws Error.
std::vector<int32_t> taught_to_adapter(const ModelSource& model, const TokenizerSource& tokenizer);

// A Hugging Face folder holds these besides the weights.
struct SavedModel {
  model::Config config;
  formats::Files files;
};

// Returns `config` and the tokenizer's files, with special_tokens() written into both. Throws Error
// if transformers would give a text other ids on that folder, so call it before training starts.
SavedModel describe_saved_model(const ModelSource& model, const TokenizerSource& tokenizer,
                                model::Config config, std::span<const int32_t> taught = {});

}  // namespace propane::commands
