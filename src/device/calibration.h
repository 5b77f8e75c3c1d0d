// Measures, on the host, what int8 would do to each frozen projection, and chooses its width.
#pragma once

#include <span>
#include <vector>

#include "runtime/weight_store.h"

namespace propane::device {

// The error that a projection may have: a share of its result, or for the classifier, nats.
inline constexpr double kInt8Tolerance = 0.05;

// `tokens` is two or more rows of `seq`. Each projection gets the narrowest form, up to `most`,
// that keeps within `tolerance`.
std::vector<quant::Calibrated> calibrate(runtime::WeightStore& weights,
                                         std::span<const int32_t> tokens, int64_t seq,
                                         Quantize most, double tolerance = kInt8Tolerance);

}  // namespace propane::device
