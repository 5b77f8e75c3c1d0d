// Test data for a model, and what the host makes of it, to hold an engine's results against.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/session.h"

namespace propane::runtime {

class Trial {
 public:
  // `options` has the rows and the padded sequence of one of the engine's passes, so that host and
  // engine lay their tokens out alike. `model` must outlive the trial.
  Trial(const graph::Model& model, compiler::Options options);

  // Throws DeviceError if a program is refused.
  Session load(compiler::Options options, engine::Engine& engine);

  // Empty if the session agrees with the host. `tolerance` is for the root mean square of the
  // tokens' errors of loss. Without scaling, gradients are expected to vanish.
  std::string judge(Session& session, bool scaling, double tolerance);

 private:
  bool run(Session& session) const;

  const graph::Model& model_;
  bool trains_;
  TensorSet weights_;
  std::vector<int32_t> tokens_, targets_;
  std::vector<float> losses_;
  std::optional<TensorSet> gradients_;
  std::vector<compiler::Calibrated> calibration_;
};

}  // namespace propane::runtime
