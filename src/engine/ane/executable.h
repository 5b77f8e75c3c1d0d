// A program that the framework has compiled, with the requests that bind it to surfaces.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "engine/ane/io_surface.h"
#include "engine/ane/program_budget.h"
#include "mil/program.h"

namespace propane::engine::ane {

// Its calls need a Pool, and must take turns with all others that use the program budget.
class Executable {
 public:
  // Throws Error unless the framework has all that this class calls.
  static void probe();

  // Compiles and loads `model`, whose function is `main`. Throws DeviceError.
  Executable(ProgramBudget& budget, std::unique_ptr<Model> model, const mil::Function& main,
             Cache cache);
  ~Executable() { give_up(); }
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;

  [[nodiscard]] const std::vector<Port>& inputs() const { return inputs_; }
  [[nodiscard]] const std::vector<Port>& outputs() const { return outputs_; }
  void run(std::span<Surface* const> in, std::span<Surface* const> out);
  // Drops the requests that would keep a dying surface's memory.
  void forget(const Surface* surface);

 private:
  void load(bool compiled_before);
  void give_up() noexcept;
  Id request_for(std::span<Surface* const> in, std::span<Surface* const> out);

  ProgramBudget& budget_;
  std::unique_ptr<Model> model_;
  Cache cache_;
  std::vector<Port> inputs_, outputs_;
  std::vector<int64_t> input_indices_, output_indices_;
  // The key is the inputs, then the outputs, so a step reuses the requests of the step before.
  std::map<std::vector<const Surface*>, Owned> requests_;
  std::vector<const Surface*> key_;
};

}  // namespace propane::engine::ane
