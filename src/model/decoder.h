// Llama and Qwen3 as graphs.
#pragma once

#include "graph/model.h"
#include "model/config.h"

namespace propane::model {

// Parameters carry transformers' names. A tied model has no "lm_head.weight".
graph::Model build_decoder(const Config& config);

}  // namespace propane::model
