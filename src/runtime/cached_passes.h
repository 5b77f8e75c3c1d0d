// The passes that continue a cached sequence on one side, each compiled when it is first asked for.
#pragma once

#include <map>
#include <memory>
#include <span>

#include "graph/model.h"
#include "runtime/executor.h"
#include "runtime/frozen_weights.h"
#include "runtime/kv_cache.h"
#include "runtime/tensor_set.h"
#include "runtime/updater.h"

namespace propane::runtime {

// The length of the pass that decodes. It alone gives logits; longer ones only fill the cache.
inline constexpr int64_t kDecodeLength = 1;

// For the first of so many tokens to prefill. There are only two, as each holds the weights again.
// The long one is predicted to cost up to four short ones, so it must be nearly full.
constexpr int64_t engine_prefill_length(int64_t tokens) { return tokens > 192 ? 256 : 64; }

// `options` for a pass of this length.
compiler::Options options_for_pass(compiler::Options options, int64_t length);

// What the passes of both sides work on. It must outlive them, as must all that it refers to.
struct Sequence {
  const graph::Model& model;
  const TensorSet& weights;
  ReadFrozen read_frozen;
  KvCache cache;
};

class CachedPass {
 public:
  // `frozen` holds the host's copies of the frozen weights, of which `filled_bytes` are there
  // already. Throws DeviceError if the engine refuses a program.
  CachedPass(Sequence& sequence, compiler::Schedule schedule, engine::Engine* engine,
             std::span<std::byte> frozen, int64_t filled_bytes);

  [[nodiscard]] const compiler::Schedule& schedule() const { return schedule_; }
  [[nodiscard]] int64_t length() const { return schedule_.pass.seq; }

  // Takes up to length() tokens. False if a value left the engine's range, which spoils the
  // results.
  [[nodiscard]] bool run(std::span<const int32_t> tokens, int64_t position);
  // Of the latest run of a pass that decodes.
  [[nodiscard]] std::span<const float> logits() const;
  void refresh() { updater_.refresh(); }

 private:
  [[nodiscard]] bool stayed_in_range() const;

  Sequence& sequence_;
  compiler::Schedule schedule_;
  Workspace workspace_;
  Executor executor_;
  Updater updater_;
};

class CachedPasses {
 public:
  // `options` has the plan and the cache's capacity. Reads no weights.
  CachedPasses(Sequence& sequence, compiler::Options options, engine::Engine* engine,
               const Workspace* lender = nullptr);

  // The length of the pass that should take the first of so many tokens to prefill.
  [[nodiscard]] int64_t prefill_length(int64_t tokens) const;
  // Null until it is loaded.
  [[nodiscard]] CachedPass* find(int64_t length) const;
  [[nodiscard]] compiler::Schedule compile(int64_t length) const;
  CachedPass& load(compiler::Schedule schedule);
  CachedPass& get(int64_t length);
  void unload(int64_t length) { passes_.erase(length); }
  void refresh();

 private:
  Sequence& sequence_;
  compiler::Options options_;
  engine::Engine* engine_;
  // One copy of the frozen weights for all the passes, laid out as in the one that decodes. The
  // others run only the start of the model, so theirs are the start of the same layout.
  std::vector<compiler::Mirror> layout_;
  Buffer own_frozen_;
  std::span<std::byte> frozen_;  // That, or the lender's.
  int64_t filled_bytes_ = 0;
  std::map<int64_t, std::unique_ptr<CachedPass>> passes_;
};

}  // namespace propane::runtime
