// A model compiled for one device and batch shape, with all its memory, ready to train or evaluate.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "compiler/decisions.h"
#include "engine/engine.h"
#include "graph/model.h"
#include "runtime/frozen_weights.h"
#include "runtime/tensor_set.h"
#include "runtime/timeline.h"

namespace propane::runtime {

class Workspace;

// Any number of rows of options.seq tokens, each id within the vocabulary.
struct Batch {
  std::span<const int32_t> tokens;
  std::span<const int32_t> targets;  // Or graph::kNoTarget.
};

struct Loss {
  double sum = 0;
  int64_t targets = 0;

  [[nodiscard]] double mean() const { return sum / static_cast<double>(targets); }
  Loss& operator+=(const Loss& other) {
    sum += other.sum;
    targets += other.targets;
    return *this;
  }
};

// The gradient of the mean loss over all targets since begin_step.
struct GradientReport {
  double norm = 0;
  // The engine's largest backward magnitude, as a share of what is safe; 0 without an engine. It
  // is proportional to the loss scale, and infinite if something reached infinity.
  float pressure = 0;

  // The gradient cannot be trusted: redo the step at a lower loss scale.
  [[nodiscard]] bool overflowed() const { return pressure >= 1; }
};

// For a gradient that has been summed in place with those of other sessions.
struct Summed {
  int64_t targets = 0;  // Of all of them.
  float largest = 0;    // Of what this session's engine computed, before the sum.
};

struct Update {
  int64_t step = 1;  // From 1, for Adam's bias correction.
  float learning_rate = 0;
  float weight_decay = 0;  // Of matrices; vectors take none.
  float clip = 0;          // The largest global norm; 0 for any.
  float beta1 = 0.9F;
  float beta2 = 0.95F;
  float epsilon = 1e-8F;
};

class Session {
 public:
  // `weights` and `engine` must outlive the session; the host plan needs no engine. Throws Error if
  // the model does not fit the chip or the memory.
  Session(const graph::Model& model, TensorSet& weights, const compiler::Options& options,
          engine::Engine* engine = nullptr, const ReadFrozen& read_frozen = {});
  ~Session();

  // Call after changing the weights other than by apply().
  void refresh();

  // Throws Error, as accumulate() does, if the forward pass leaves the engine's range.
  Loss evaluate(const Batch& batch);
  // Each token's loss in the latest pass, padding included.
  [[nodiscard]] std::span<const float> token_losses() const;

  // A power of two to start from; 1 where nothing needs scaling.
  [[nodiscard]] float initial_loss_scale() const;
  void begin_step(float loss_scale);
  // In the batch's last pass, `on_progress` hears how many of the schedule's steps have run.
  Loss accumulate(const Batch& batch, const std::function<void(size_t)>& on_progress = {});
  GradientReport finish_step(const std::optional<Summed>& summed = {});
  // After finish_step: one pass of clipping and AdamW over the weights and both moments.
  void apply(const Update& update, TensorSet& first_moments, TensorSet& second_moments);
  // After finish_step: a copy of the gradient, free of every scale factor.
  [[nodiscard]] TensorSet gradients() const;
  // What the workspace's gradients are multiplied by to give that copy.
  [[nodiscard]] double gradient_factor() const;

  [[nodiscard]] const compiler::Schedule& schedule() const;
  [[nodiscard]] const Workspace& workspace() const;
  // Where the time has gone so far.
  [[nodiscard]] Timeline& timeline();
  // For timing: the latest step's passes again, with every engine call left out. It spoils the
  // losses and the gradient.
  void replay_host_work();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace propane::runtime
