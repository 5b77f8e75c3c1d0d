// A schedule bound to its memory, its kernels and its engine's programs. Training, evaluation and
// generation all run on it, a micro-batch at a time, on every device.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "runtime/engine_queue.h"
#include "runtime/host_ops.h"
#include "runtime/range_watch.h"
#include "runtime/timeline.h"

namespace propane::runtime {

// A feed is one micro-batch. Rows that it lacks, and the end of each row, are padding.
struct Feed {
  std::span<const int32_t> tokens;   // Rows of `seq`, each id within the vocabulary.
  std::span<const int32_t> targets;  // A token without one has graph::kNoTarget.
  int64_t seq = 1;
  int32_t padding = 0;
  // With a cache, each row has one. An engine's row r can continue only sequence r.
  std::span<const Place> places;
  // This is the gradient of each token's loss. With none, the backward steps are skipped.
  std::optional<float> loss_weight;
  bool adds_gradients = false;  // Otherwise they replace those of the last run.
  EngineCalls calls = EngineCalls::kRun;
  // Ragged rows come as one, with each token's position. Each target then has the index of its
  // token, and the number of rows that share it.
  std::span<const int32_t> positions, scored;
  std::span<const float> counts;
};

class Executable {
 public:
  using OnProgress = std::function<void(size_t steps_done)>;

  // `weights`, `engine` and `cache` must outlive it. Throws DeviceError if the engine refuses a
  // program.
  Executable(compiler::Schedule schedule, WeightStore& weights, engine::Engine* engine = nullptr,
             KvCache* cache = nullptr);
  Executable(const Executable&) = delete;  // Its tasks refer to its members.
  Executable& operator=(const Executable&) = delete;

  // Returns false if a forward value left the engine's range, which spoils the results. The engine
  // is idle when this returns or throws.
  [[nodiscard]] bool run(const Feed& feed, const OnProgress& on_progress = {});

  // Each token's loss, and one token's logits, from the latest run.
  [[nodiscard]] std::span<const float> result() const;
  [[nodiscard]] std::span<const float> logits(int64_t token) const;
  // The largest share of what is safe that the latest run's backward programs used. From 1 on,
  // the gradients cannot be trusted.
  [[nodiscard]] float backward_range() const { return backward_range_; }

  [[nodiscard]] bool proofs_hold() { return ranges_.proofs_hold(); }

  [[nodiscard]] bool uses_engine() const { return !schedule_.programs.empty(); }
  [[nodiscard]] const compiler::Schedule& schedule() const { return schedule_; }
  [[nodiscard]] const Workspace& workspace() const { return workspace_; }
  [[nodiscard]] Timeline& timeline() { return timeline_; }

 private:
  void bind_steps();
  void stage(const Feed& feed);
  void write_masks();

  compiler::Schedule schedule_;
  Workspace workspace_;
  RangeWatch ranges_;
  Timeline timeline_;
  std::vector<std::unique_ptr<engine::Program>> programs_;
  std::unique_ptr<EngineQueue> queue_;
  std::vector<Task> tasks_;
  RunState state_;
  std::vector<size_t> calls_before_;  // Each step waits for so many engine calls.
  float backward_range_ = 0;
  std::vector<int32_t> masked_positions_;  // The masks were written for these.
};

}  // namespace propane::runtime
