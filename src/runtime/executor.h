// Runs a schedule on the host and an engine. The one executor, for every device.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "runtime/engine_queue.h"
#include "runtime/frozen_weights.h"
#include "runtime/host_ops.h"
#include "runtime/workspace.h"

namespace propane::runtime {

class Executor {
 public:
  using OnProgress = std::function<void(size_t steps_done)>;

  // Compiles the programs: throws DeviceError if the engine refuses one. Baked ones need `frozen`.
  Executor(const compiler::Schedule& schedule, const Workspace& workspace, engine::Engine* engine,
           KvCache* cache = nullptr, Timeline* timeline = nullptr, const FrozenSource& frozen = {});

  // Runs the first `steps` steps. The engine is idle again when this returns or throws.
  void run(size_t steps, const PassState& state, EngineCalls calls = EngineCalls::kRun,
           const OnProgress& on_progress = {});

 private:
  Task bind(const compiler::Copy& copy, size_t calls_before) const;

  const Workspace& workspace_;
  Timeline* timeline_;
  std::vector<std::unique_ptr<engine::Program>> programs_;
  std::unique_ptr<EngineQueue> queue_;
  std::vector<Task> tasks_;
  std::vector<size_t> calls_within_{0};  // The engine calls among the first so many steps.
};

}  // namespace propane::runtime
