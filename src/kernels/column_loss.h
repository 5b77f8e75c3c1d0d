// The loss on logits as the engine holds them: a column a token, in tiles of consecutive words.
// A negative target takes no loss and gives no gradient.
#pragma once

#include <vector>

#include "kernels/matrix.h"

namespace propane::kernels {

class ColumnLoss {
 public:
  explicit ColumnLoss(int64_t tokens);

  // Give it the tiles in order. The one whose first word is 0 starts a new loss.
  void add(const Matrix& tile, int64_t first_word, const int32_t* targets);
  // The results are those of cross_entropy.
  void finish(const int32_t* targets, float* losses, float* log_sums, float* hits) const;

 private:
  int64_t tokens_;
  // For each of a fixed number of parts and each token, these hold the largest logit, the first
  // word that has it, and the sum of exp(logit - largest). A float holds any word's id exactly.
  std::vector<float> largest_, words_, sums_;
  std::vector<float> wanted_;  // These are the targets' logits.
};

// d_tile = weights * factor * (softmax - one_hot(targets)) for this tile's words, with one weight a
// token.
void column_loss_grad(const Matrix& tile, int64_t first_word, const int32_t* targets,
                      const float* log_sums, const float* weights, float factor,
                      const Matrix& d_tile);

}  // namespace propane::kernels
