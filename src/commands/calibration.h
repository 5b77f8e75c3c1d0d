// Fits `--quantize` to the text of `--calibration`. Each function may throw Error.
#pragma once

#include "commands/model_source.h"
#include "device/planner.h"
#include "text/tokenizer.h"

namespace propane::commands {

// Reads the tokens of `--calibration`, if it is given. A token file needs no tokenizer.
std::vector<int32_t> read_calibration(const std::filesystem::path& file,
                                      const std::function<const text::Tokenizer&()>& tokenizer,
                                      const ModelSource& source);
// Calibrates `mode` if the target has an engine, and tells the user if its chip gains nothing.
quant::Int8 calibrate_int8(runtime::WeightStore& weights, Quantize mode,
                           const device::Target& target, std::span<const int32_t> tokens,
                           const Notify& notify);

}  // namespace propane::commands
