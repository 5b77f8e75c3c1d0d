// The Modelfile from which Ollama makes a model of a GGUF file.
#pragma once

#include "commands/tokenizer_source.h"
#include "formats/vocabulary.h"

namespace propane::commands {

// Writes NAME.Modelfile in `staging`, unless `gguf` has one beside it that its user wrote or
// changed. Whatever a Modelfile cannot say gets a notice. Throws Error if it cannot be written.
void stage_modelfile(const std::filesystem::path& gguf, const std::filesystem::path& staging,
                     const formats::Vocabulary& vocabulary, const ModelSource& model,
                     const TokenizerSource& tokenizer, const Notify& notify);

}  // namespace propane::commands
