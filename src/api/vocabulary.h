// From a tokenizer's files to what GGUF and llama2.c keep of it.
#pragma once

#include "formats/hf_folder.h"
#include "formats/vocabulary.h"
#include "model/config.h"

namespace propane::api {

// `files` must have a tokenizer.json, which `source` names. Throws Error if it has more tokens than
// the model, or does something that those formats cannot describe.
formats::Vocabulary vocabulary_of(const formats::Files& files, const model::Config& config,
                                  const std::string& source);

}  // namespace propane::api
