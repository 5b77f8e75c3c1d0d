// AdamW and Muon, as PyTorch defines them, after clipping the gradient's global norm.
#pragma once

#include "runtime/session.h"

namespace propane::train {

// Muon takes the projections and their adapters, and leaves all other weights to AdamW.
enum class Optimizer { kAdamW, kMuon };

struct Update {
  int64_t step = 1;  // It counts from 1, for Adam's bias correction.
  float learning_rate = 0;
  float weight_decay = 0;  // Gains and biases take none.
  float clip = 0;          // This limits the global norm; 0 turns clipping off.
  float beta1 = 0.9F;
  float beta2 = 0.95F;
  float epsilon = 1e-8F;
  Optimizer optimizer = Optimizer::kAdamW;
};

// Call it after finish_step, whose `norm` this is. One sweep updates the weights, both moments and
// the working copies. Muon keeps its momentum as the first moment, and writes over the gradients.
void apply(const Update& update, double norm, runtime::Session& session,
           runtime::TensorSet& first_moments, runtime::TensorSet& second_moments);

}  // namespace propane::train
