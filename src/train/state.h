// All that changes as a run goes on. The order of the data follows from the seed and the step.
#pragma once

#include <optional>

#include "compiler/request.h"
#include "runtime/tensor_set.h"
#include "train/loss_scale.h"

namespace propane::train {

// The step with the lowest validation loss so far. Step 0 does not compete: the user has that
// model.
struct Best {
  int64_t step = 0;
  double val_loss = 0;
  int64_t validations_since = 0;
  int64_t windows = 0;  // A loss on another number of them could not be compared.

  bool operator==(const Best&) const = default;
};

struct Progress {
  int64_t step = 0;  // This many updates have been applied.
  // The losses are those of that step.
  std::optional<double> loss;
  std::optional<double> val_loss;
  std::optional<LossScale> loss_scale;     // It is empty where nothing is scaled.
  std::optional<double> initial_val_loss;  // It is that of the weights before step 1.
  std::optional<Best> best;

  bool operator==(const Progress&) const = default;
};

struct State {
  explicit State(const std::vector<graph::Parameter>& parameters)
      : weights(parameters), first_moments(parameters), second_moments(parameters) {}

  Progress progress;
  // The run keeps those of its first step on an engine, so that it resumes with the same programs.
  compiler::Peaks peaks;
  runtime::TensorSet weights;
  runtime::TensorSet first_moments;
  runtime::TensorSet second_moments;
};

}  // namespace propane::train
