// Every kind of work that the compiler gives an engine: each family, with each goal, plan and form
// of weights. The doctor's checks are derived from these, so they follow the compiler.
#pragma once

#include <string>
#include <vector>

#include "device/planner.h"
#include "model/config.h"
#include "runtime/weight_store.h"

namespace propane::tools {

struct Workload {
  enum class Weights { kTrained, kFrozen, kLora };

  std::string name;  // "qwen3, generation in w8"
  model::Config config;
  Weights weights = Weights::kTrained;
  compiler::Request request;  // It is generation if it has a cache.
  compiler::Plan plan = compiler::Plan::kFused;
};

// Without `all`, only the first family does every kind of work.
std::vector<Workload> workloads(bool all);
// These have the sizes of a real model, and each puts the weight on another of a chip's rates.
std::vector<Workload> timed_workloads();

// A workload's model, with random weights.
class RandomModel {
 public:
  explicit RandomModel(const Workload& workload);
  RandomModel(const RandomModel&) = delete;  // Its members refer to each other.
  RandomModel& operator=(const RandomModel&) = delete;

  [[nodiscard]] const graph::Model& graph() const { return model_; }
  // The trained ones have values only for generation.
  [[nodiscard]] runtime::WeightStore& weights() { return weights_; }
  // The workload's request, with ranges for int8 that suit these weights.
  [[nodiscard]] const compiler::Request& request() const { return request_; }
  // The planner's decisions for each executable. They bake if the workload's plan says so.
  [[nodiscard]] std::vector<compiler::Decisions> decide(const target::Chip& chip) const;
  // Those executables' programs.
  [[nodiscard]] std::vector<compiler::EngineProgram> programs(const target::Chip& chip) const;

 private:
  graph::Model model_;
  compiler::Request request_;
  compiler::Plan plan_;
  runtime::TensorSet trained_;
  runtime::WeightStore weights_;
};

}  // namespace propane::tools
