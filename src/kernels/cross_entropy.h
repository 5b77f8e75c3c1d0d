// The loss. A negative target takes no loss and gives no gradient.
#pragma once

#include "kernels/matrix.h"

namespace propane::kernels {

// One target, loss and log-sum-exp a row.
void cross_entropy(const Matrix& logits, const int32_t* targets, float* losses, float* log_sums);

// d_logits = seed * (softmax(logits) - one_hot(targets)).
void cross_entropy_grad(const Matrix& logits, const int32_t* targets, const float* log_sums,
                        float seed, const Matrix& d_logits);

}  // namespace propane::kernels
