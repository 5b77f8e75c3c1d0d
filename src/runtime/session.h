// Takes whole batches through an executable, and gathers their losses and a step's gradient.
#pragma once

#include <optional>
#include <span>

#include "base/refusal.h"
#include "runtime/packing.h"

namespace propane::runtime {

// Any number of rows of the requested length, each id within the vocabulary.
struct Batch {
  std::span<const int32_t> tokens;
  std::span<const int32_t> targets;  // A token without one has graph::kNoTarget.
  std::span<float> losses;           // Unless it is empty, it gets each token's loss.
};

struct Loss {
  double sum = 0;
  int64_t targets = 0;
  int64_t hits = 0;  // So many of the targets were the likeliest token.

  [[nodiscard]] double mean() const { return sum / static_cast<double>(targets); }
  Loss& operator+=(const Loss& other) {
    sum += other.sum;
    targets += other.targets;
    hits += other.hits;
    return *this;
  }
};

// It describes the gradient of the mean loss over all targets since begin_step.
struct GradientReport {
  double norm = 0;
  // The largest bound on the engine's backward sums, as a share of what is safe; 0 without an
  // engine. It is proportional to the loss scale, and infinite if something reached infinity.
  float range_used = 0;

  // The gradient cannot be trusted: redo the step at a lower loss scale.
  [[nodiscard]] bool overflowed() const { return range_used >= 1; }
};

// Some rows of one parameter, for an optimizer to update.
struct Slice {
  const graph::Parameter& parameter;
  int64_t offset;  // It indexes the parameter vector.
  // It has the slice's rows and columns. Unless its data is null, it is a working copy, and must
  // get `copy_factor` times the new weights.
  kernels::Matrix copy;
  float copy_factor;
  bool measures;  // The new weights' norms are wanted.
};

class Session {
 public:
  // The arguments are the executable's.
  Session(compiler::Schedule schedule, WeightStore& weights, engine::Engine* engine = nullptr);

  // Throws Refusal, as accumulate() does, if the forward pass leaves the engine's range.
  Loss evaluate(const Batch& batch) { return run(batch, {}, {}); }

  // A power of two to start from; 1 where nothing needs scaling.
  [[nodiscard]] float initial_loss_scale() const;
  [[nodiscard]] bool scales_loss() const;
  // Without a seed, nothing is dropped out. evaluate() drops nothing either way.
  void begin_step(float loss_scale, std::optional<uint64_t> dropout_seed = {});
  [[nodiscard]] float loss_scale() const {
    return loss_weight_ * static_cast<float>(tokens_at_once());
  }
  // In the last micro-batch, `on_progress` hears how many of the schedule's steps have run.
  Loss accumulate(const Batch& batch, const Executable::OnProgress& on_progress = {});
  // Give it the targets of all the sessions whose gradients have been summed in place with its own.
  GradientReport finish_step(std::optional<int64_t> all_targets = {});

  // After finish_step, gradients() times gradient_factor() is the gradient of the mean loss.
  [[nodiscard]] std::span<float> gradients() const { return executable_.workspace().gradients(); }
  [[nodiscard]] double gradient_factor() const;
  // Gives `update` every trained weight once. It returns the norms of the new ones.
  void update_weights(int64_t step, const std::function<Norms(const Slice&)>& update);

  // The weights have grown past what the schedule was planned for, so it needs new peaks.
  [[nodiscard]] bool is_outgrown() { return scales_loss() && !executable_.proofs_hold(); }

  [[nodiscard]] WeightStore& weights() const { return weights_; }
  [[nodiscard]] bool uses_engine() const { return executable_.uses_engine(); }
  [[nodiscard]] const compiler::Schedule& schedule() const { return executable_.schedule(); }
  [[nodiscard]] Timeline& timeline() { return executable_.timeline(); }
  // Runs the latest step's micro-batches again with no engine call, to time the host. It spoils
  // the losses and the gradient.
  void replay_host_work(const Batch& batch);

 private:
  // The weights of a working copy and of its transpose, or a parameter that has neither.
  struct Stretch {
    int64_t begin, end;
    WorkingCopy *copy, *transpose;
  };

  Loss run(const Batch& batch, Feed feed, const Executable::OnProgress& on_progress);
  [[nodiscard]] int64_t seq() const { return schedule().decisions.request.seq; }
  [[nodiscard]] int64_t tokens_at_once() const;

  WeightStore& weights_;
  Executable executable_;
  std::optional<Packer> packer_;  // Only ragged rows need it.
  std::vector<Stretch> stretches_;

  // These describe the step under way.
  float loss_weight_ = 1;
  std::optional<uint64_t> dropout_seed_;
  int64_t micro_batches_ = 0;
  int64_t targets_ = 0;
  float range_used_ = 0;
};

}  // namespace propane::runtime
