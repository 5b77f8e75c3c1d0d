// Measures, on the host, what int8 would do to each frozen projection, and chooses its width.
#pragma once

#include <span>
#include <vector>

#include "compiler/decisions.h"
#include "graph/model.h"
#include "runtime/frozen_weights.h"
#include "runtime/tensor_set.h"

namespace propane::runtime {

// The error that a projection may have: a share of its result, or for the classifier, nats.
inline constexpr double kInt8Tolerance = 0.05;

// `tokens` is two or more rows of `seq`, and `weights` are the model's parameters(). Each
// projection gets the narrowest form, up to `most`, that keeps within `tolerance`; they come in
// running order.
std::vector<compiler::Calibrated> calibrate(const graph::Model& model, const TensorSet& weights,
                                            const ReadFrozen& read, std::span<const int32_t> tokens,
                                            int64_t seq, Quantize most,
                                            double tolerance = kInt8Tolerance,
                                            DType frozen_dtype = DType::kF32);

}  // namespace propane::runtime
