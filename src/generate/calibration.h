// Calibrates a model's int8 for an engine, on given text or on text that the model writes.
#pragma once

#include <span>

#include "base/notice.h"
#include "runtime/weight_store.h"

namespace propane::generate {

// Calibration reads up to so many rows of so many tokens.
inline constexpr int64_t kCalibrationRows = 8;
inline constexpr int64_t kCalibrationSeq = 128;

// Chooses each projection's width, up to `mode`, and tells the user what stays wider.
quant::Int8 calibrate(runtime::WeightStore& weights, Quantize mode, compiler::Plan plan,
                      std::span<const int32_t> tokens, const Notify& notify);

}  // namespace propane::generate
