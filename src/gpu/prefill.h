// Reads a prompt on a GPU, straight into the cache from which the host or an engine decodes.
#pragma once

#include "gpu/module.h"
#include "runtime/kv_cache.h"
#include "runtime/weight_store.h"

namespace propane::gpu {

// The device that $PROPANE_GPU_DEVICE names, or else the first GPU. Throws Refusal if there is no
// such device, or no module.
std::unique_ptr<Device> open_device();

class Prefill {
 public:
  static constexpr int64_t kMostTokens = 256;  // In one run.

  // `weights` must outlive it, and are read by the first run. Refusals name the model's `family`.
  // Throws as open_device() does.
  Prefill(const runtime::WeightStore& weights, std::string family);
  Prefill(const Prefill&) = delete;  // The program refers to the graph.
  Prefill& operator=(const Prefill&) = delete;

  // What it needs beside a cache of this size. Throws Refusal if the device cannot run the model.
  [[nodiscard]] uint64_t memory_need(int64_t capacity, int sequences) const;
  // Returns false if a value overflowed, and throws DeviceError if the device failed. Either leaves
  // the tokens' slots empty.
  [[nodiscard]] bool run(std::span<const int32_t> tokens, runtime::KvCache& cache,
                         runtime::Place place);

 private:
  bool compute(std::span<const int32_t> tokens, runtime::KvCache& cache, runtime::Place place);

  const runtime::WeightStore& weights_;
  std::string family_;
  std::unique_ptr<Device> device_ = open_device();
  graph::Graph graph_;
  std::unique_ptr<Program> program_;
};

}  // namespace propane::gpu
