// Keeps a process within the engine's limits on loaded programs and failed compiles.
#pragma once

#include <chrono>
#include <cstddef>
#include <vector>

#include "engine/ane/routes.h"

namespace propane::engine::ane {

// A process has one budget. Its calls need a Pool, and must take turns.
class ProgramBudget {
 public:
  // This is well under target::kMaxLoadedPrograms.
  static constexpr size_t kMostLoaded = 96;

  // Compiles `model` if it must, and loads it in place of the least recently used if there is no
  // room. Throws DeviceError.
  void load(Model& model, bool compiled_before);
  // Marks `model` as just used. Returns false if it was evicted and must be loaded again.
  bool touch(Model& model);
  void unload(Model& model) noexcept;

  [[nodiscard]] std::chrono::steady_clock::time_point compiler_ready() const {
    return compiler_ready_;
  }

 private:
  void compile(Model& model);
  Status compile_in_turn(Model& model);
  Status load_in_room(Model& model);

  std::vector<Model*> loaded_;  // The least recently used comes first.
  std::chrono::steady_clock::time_point compiler_ready_;
};

}  // namespace propane::engine::ane
