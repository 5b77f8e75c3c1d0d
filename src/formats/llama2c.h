// The fp32 model files of karpathy/llama2.c.
#pragma once

#include "formats/elements.h"
#include "formats/flat_model.h"
#include "model/weights.h"

namespace propane::formats {

// Reads the legacy header, which has no magic number, or that of version 1. Throws Error.
FlatModel open_llama2c(const WeightFile& file);

// Throws an Error that names `source` and the field, unless run.c computes this model.
void check_llama2c_holds(const model::Config& config, const std::string& source);

// Writes the legacy header, the only one that run.c reads. Folds in config.residual_scale.
void write_llama2c(const model::Config& config, const model::ReadRows& read, const Sink& sink);

}  // namespace propane::formats
