// The optimizer's two sweeps over the parameters.
#pragma once

#include <span>

#include "kernels/matrix.h"

namespace propane::kernels {

struct Magnitudes {
  double sum_of_squares = 0;  // It is not finite if any element is not.
  float largest = 0;          // This is an absolute value.
};

// It gives the same bits with any number of threads.
Magnitudes measure(std::span<const float> values);

struct AdamW {
  float gradient_scale = 1;  // It applies the mean, the loss scale and clipping first.
  float learning_rate = 0;
  float weight_decay = 0;
  float beta1 = 0;
  float beta2 = 0;
  float epsilon = 0;
  int64_t step = 1;
};

// Each array has copy.rows * copy.cols elements, with no gaps.
struct AdamWSlice {
  float* weights;
  const float* gradients;
  float* first_moments;
  float* second_moments;
  Matrix copy;  // Unless its data is null, it gets copy_factor times the new weights.
  float copy_factor = 1;
};

// Makes one update, as PyTorch defines it. Returns the largest magnitude among the new weights.
float adamw(const AdamW& update, const AdamWSlice& slice);

}  // namespace propane::kernels
