// A model with weights and data, and ways to run it and to compare runs.
#pragma once

#include <functional>
#include <list>
#include <string>
#include <vector>

#include "device/planner.h"
#include "engine/emu/emulator.h"
#include "model/config.h"
#include "model/lora.h"
#include "runtime/session.h"

namespace propane::runtime {

// Qwen3 with nothing square and nothing a power of two, where mistakes do not cancel.
model::Config awkward_config();

model::Config awkward_gpt2();
// The same sizes in another family, with every kind of layer that it has, and a window of 7.
model::Config awkward_config(model::Architecture architecture);
model::Lora lora_on_all(const model::Config& config);

// An embedding of `dim`, one call of `body`, and a classifier over 23 words.
graph::Model model_around(
    int64_t dim, const std::function<graph::Value(const graph::Scope&, graph::Value)>& body);
graph::Value weight(const graph::Scope& scope, const Shape& shape, graph::Role role,
                    bool frozen = false);
graph::Value linear(const graph::Scope& scope, graph::Value x, int64_t outputs);

struct Outcome {
  double loss;
  GradientReport report;
  TensorSet gradients;
};

struct Job {
  // Random tokens, with some targets left out; matrices of variance 1 / inputs; uneven gains.
  Job(graph::Model built, int64_t row_count, int64_t length, uint64_t seed = 1);

  [[nodiscard]] Batch batch() const { return {tokens, targets}; }
  [[nodiscard]] compiler::Decisions options(compiler::Plan plan = compiler::Plan::kHost,
                                            std::string_view chip = "m4") const;
  // Its rows end with their last targets, and are packed.
  [[nodiscard]] compiler::Decisions ragged_options(
      compiler::Plan plan = compiler::Plan::kHost) const;
  [[nodiscard]] ReadFrozen reader() const;  // Of `frozen`.
  // A store of the weights as they are now, which lives as long as the job.
  WeightStore& store(DType frozen_dtype = DType::kF32);
  Session open(const compiler::Decisions& with, engine::Engine* engine = nullptr);
  // One step's gradient, at the first loss scale that does not overflow.
  [[nodiscard]] Outcome step(Session& session) const;
  Outcome run(const compiler::Decisions& with,
              engine::Numerics numerics = engine::Numerics::kFaithful);

  graph::Model model;
  TensorSet weights, frozen;
  int64_t rows, seq;
  std::vector<int32_t> tokens, targets;
  std::list<WeightStore> stores;
};

// A copy of the gradient of the mean loss.
TensorSet gradients_of(const Session& session);

// The worst over the tensors.
struct Agreement {
  double error = 0;  // Relative L2.
  double cosine = 1;
  double norm_error = 0;
  std::string worst;  // The tensor with the largest error.
};
Agreement compare(const TensorSet& got, const TensorSet& want);

}  // namespace propane::runtime
