// A model of any family as a graph.
#pragma once

#include "graph/model.h"
#include "model/config.h"
#include "model/lora.h"

namespace propane::model {

// Parameters carry transformers' names, and a tied model has no "lm_head.weight". With `lora`, the
// model's parameters() are the adapters alone, and its frozen() are the parameters() that it would
// have had without.
graph::Model build_decoder(const Config& config, const std::optional<Lora>& lora = std::nullopt);

// Names the modules with a row for each token: the embedding, then the classifier unless tied.
std::vector<std::string> token_tables(const Config& config);

}  // namespace propane::model
