// Causal attention with grouped queries. Heads lie side by side in a row.
//
// The tokens are a forest in depth-first order, and each one's position is its depth. So a token
// follows the latest one before it whose position is one less, and attends to its ancestors.
#pragma once

#include "kernels/matrix.h"

namespace propane::kernels {

struct AttentionInputs {
  Matrix q, k, v;
  int64_t head_dim;
  int64_t window = 0;  // A query sees its own key and the window - 1 before it; 0 for all.
  const int32_t* positions = nullptr;
  int64_t longest = 0;  // Every position is less, in this call and in later ones.
};

// Returns the first key that a query at `position` sees.
constexpr int64_t first_visible(int64_t position, int64_t window) {
  return window == 0 || position < window ? 0 : position - window + 1;
}

// Calls body(key, whether the query sees it) for the query's own index and all below.
template <class Body>
void for_each_key(const int32_t* positions, int64_t query, int64_t window, const Body& body) {
  const int64_t first = first_visible(positions[query], window);
  for (int64_t key = query, wanted = positions[query]; key >= 0; --key) {
    const bool sees = wanted >= first && positions[key] == wanted;
    body(key, sees);
    wanted -= sees ? 1 : 0;
  }
}

// Neither holds a whole matrix of scores, nor computes those of unrelated tokens.
void attention(const AttentionInputs& in, const Matrix& y);
void attention_grad(const AttentionInputs& in, const Matrix& dy, const Matrix& dq, const Matrix& dk,
                    const Matrix& dv);

// Takes scores that were made elsewhere. Row r belongs to token (r / group) % cols. p is fp32, and
// its width a multiple of 16.
void causal_softmax(const Matrix& scores, int64_t group, const int32_t* positions, int64_t window,
                    const Matrix& p);
void softmax_grad(const Matrix& p, const Matrix& dp, const Matrix& d_scores);

}  // namespace propane::kernels
