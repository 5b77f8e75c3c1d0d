// A model in the fields and tensors that llama.cpp looks for.
#pragma once

#include "formats/gguf.h"
#include "formats/vocabulary.h"
#include "model/weights.h"

namespace propane::formats {

// Throws an Error that names `source` and the field, unless llama.cpp computes this model.
void check_gguf_holds(const model::Config& config, const std::string& source);

// Matrices take `type`, but fp16 if their rows are not whole blocks of it; vectors, filters and
// learned positions take fp32. Folds in config.residual_scale.
void write_gguf(const std::string& name, const model::Config& config,
                const std::optional<Vocabulary>& vocabulary, const model::ReadRows& read,
                GgmlType type, const Sink& sink);

}  // namespace propane::formats
