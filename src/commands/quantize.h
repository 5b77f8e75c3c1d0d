// What `--quantize` and `--calibration` ask of an engine.
#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <vector>

#include "commands/device.h"
#include "commands/model_source.h"
#include "text/tokenizer.h"

namespace propane::commands {

// Throws Error if `--quantize`, `--calibration` and `--no-bake` do not go together.
void check_int8_flags(Quantize mode, const std::filesystem::path& calibration, bool bake);

// The tokens of `--calibration`; none if it is not given. A token file needs no tokenizer. Throws
// Error.
std::vector<int32_t> read_calibration(const std::filesystem::path& file,
                                      const std::function<const text::Tokenizer&()>& tokenizer,
                                      const ModelSource& source);

// Chooses each projection's width for options.baking.quantize, from `tokens`, or with none from
// text that the model writes. Tells the user what stays wider, and what the chip will not gain by.
std::vector<compiler::Calibrated> calibrate_for_engine(
    const graph::Model& model, const runtime::TensorSet& weights, const Frozen& frozen,
    std::span<const int32_t> tokens, const compiler::Options& options, const Notify& notify);

Int8Share int8_share(const std::vector<compiler::Calibrated>& calibration);

}  // namespace propane::commands
