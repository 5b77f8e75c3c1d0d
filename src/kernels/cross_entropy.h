// The loss. A negative target takes no loss and gives no gradient.
#pragma once

#include "kernels/matrix.h"

namespace propane::kernels {

// Each row has one target, one loss and one log-sum-exp. Its hit is 1 if the target is the first of
// its largest logits, and otherwise 0.
void cross_entropy(const Matrix& logits, const int32_t* targets, float* losses, float* log_sums,
                   float* hits);

// d_logits = weights * (softmax(logits) - one_hot(targets)), with one weight a row. d_logits may be
// logits.
void cross_entropy_grad(const Matrix& logits, const int32_t* targets, const float* log_sums,
                        const float* weights, const Matrix& d_logits);

}  // namespace propane::kernels
