// The memory that a schedule's views point into.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/kv_cache.h"
#include "runtime/weight_store.h"

namespace propane::runtime {

class Workspace {
 public:
  // All of these must outlive it. A schedule with no surfaces needs no engine.
  Workspace(const compiler::Schedule& schedule, WeightStore& weights, engine::Engine* engine,
            KvCache* cache);

  [[nodiscard]] KvCache* cache() const { return cache_; }
  [[nodiscard]] std::span<const std::shared_ptr<WorkingCopy>> copies() const { return copies_; }
  [[nodiscard]] std::span<float> gradients() const { return gradients_.as<float>(); }
  [[nodiscard]] std::span<int32_t> token_ids() const { return token_ids_.as<int32_t>(); }
  [[nodiscard]] std::span<int32_t> target_ids() const { return target_ids_.as<int32_t>(); }
  [[nodiscard]] std::span<int32_t> positions() const { return positions_.as<int32_t>(); }
  [[nodiscard]] std::span<int32_t> scored_indices() const { return scored_indices_.as<int32_t>(); }
  [[nodiscard]] std::span<float> loss_weights() const { return loss_weights_.as<float>(); }
  // The loss leaves 1 here for each target that was the likeliest token, and 0 for the others.
  [[nodiscard]] std::span<float> hits() const { return hits_.as<float>(); }
  // Nothing is dropped while it is empty.
  [[nodiscard]] std::optional<uint64_t>& dropout_seed() const { return dropout_seed_; }
  [[nodiscard]] engine::Surface& surface(int index) const;

  // The data of a view in a surface is null, since that must be mapped.
  [[nodiscard]] kernels::Matrix resolve(const compiler::View& view) const;
  [[nodiscard]] Mapped map(const compiler::View& view, engine::Access access) const;

 private:
  const compiler::Schedule& schedule_;
  std::span<float> weights_;
  KvCache* cache_;
  Buffer arena_, gradients_, token_ids_, positions_, target_ids_, scored_indices_, loss_weights_;
  Buffer hits_;
  mutable std::optional<uint64_t> dropout_seed_;  // Like the buffers, it is an input of a run.
  std::vector<std::shared_ptr<WorkingCopy>> copies_;
  std::vector<std::unique_ptr<engine::Surface>> slots_;
};

}  // namespace propane::runtime
