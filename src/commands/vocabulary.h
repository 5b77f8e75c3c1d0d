// Converts a tokenizer to the vocabulary that GGUF and llama2.c store.
#pragma once

#include "commands/tokenizer_source.h"
#include "formats/vocabulary.h"

namespace propane::commands {

// Throws Error if the tokenizer does something that the format cannot describe.
formats::Vocabulary vocabulary_of(const ModelSource& model, const TokenizerSource& tokenizer,
                                  bool for_gguf);

}  // namespace propane::commands
