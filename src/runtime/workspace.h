// The memory that a schedule's views point into.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "compiler/schedule.h"
#include "engine/engine.h"
#include "kernels/matrix.h"
#include "runtime/kv_cache.h"

namespace propane::runtime {

// Memory that the workspaces of several schedules have in common.
struct Borrowed {
  std::span<std::byte> frozen;  // Unless it is empty, for the host's copies of frozen weights.
  const KvCache* cache = nullptr;
};

class Workspace {
 public:
  // `schedule`, `weights` and `engine` must outlive it. A schedule with no surfaces needs no
  // engine.
  Workspace(const compiler::Schedule& schedule, std::span<float> weights, engine::Engine* engine,
            const Borrowed& borrowed = {});

  [[nodiscard]] const compiler::Schedule& schedule() const { return schedule_; }
  [[nodiscard]] std::span<std::byte> frozen() const { return borrowed_.frozen; }
  [[nodiscard]] std::span<float> weights() const { return weights_; }
  [[nodiscard]] std::span<float> gradients() const { return gradients_.as<float>(); }
  [[nodiscard]] std::span<int32_t> token_ids() const { return token_ids_.as<int32_t>(); }
  [[nodiscard]] std::span<int32_t> target_ids() const { return target_ids_.as<int32_t>(); }
  [[nodiscard]] engine::Surface& surface(int index) const;

  // Of a view that is not in a surface.
  [[nodiscard]] kernels::Matrix resolve(const compiler::View& view) const;

 private:
  const compiler::Schedule& schedule_;
  std::span<float> weights_;
  Borrowed borrowed_;
  Buffer arena_, frozen_, narrow_weights_, gradients_, token_ids_, target_ids_;
  std::vector<std::unique_ptr<engine::Surface>> slots_;
};

// Any view as a matrix, for as long as this lives.
class Opened {
 public:
  Opened(const Workspace& workspace, const compiler::View& view, engine::Access access);
  const kernels::Matrix& operator*() const { return matrix_; }

 private:
  std::optional<engine::Mapping> mapping_;
  kernels::Matrix matrix_;
};

}  // namespace propane::runtime
