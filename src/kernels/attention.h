// Causal attention with grouped queries. Heads lie side by side in a row.
#pragma once

#include "kernels/matrix.h"

namespace propane::kernels {

struct AttentionInputs {
  Matrix q, k, v;
  int64_t head_dim;
  int64_t window = 0;  // A query sees its own key and the window - 1 before it; 0 for all.
};

// Returns the first key that a query at `position` sees.
constexpr int64_t first_visible(int64_t position, int64_t window) {
  return window == 0 || position < window ? 0 : position - window + 1;
}

// The rows are sequences of `seq` tokens, end to end. Neither holds a whole matrix of scores.
void attention(const AttentionInputs& in, int64_t seq, const Matrix& y);
void attention_grad(const AttentionInputs& in, int64_t seq, const Matrix& dy, const Matrix& dq,
                    const Matrix& dk, const Matrix& dv);

// Takes scores that were made elsewhere. Row r is a query at position (r / group) % cols. p is
// fp32, and its width a multiple of 16.
void causal_softmax(const Matrix& scores, int64_t group, int64_t window, const Matrix& p);
void softmax_grad(const Matrix& p, const Matrix& dp, const Matrix& d_scores);

}  // namespace propane::kernels
