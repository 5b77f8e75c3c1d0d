// What the program asks of ggml. It lives in a module of its own, so that nothing else needs ggml's
// headers or its library. The module and the program each have their own copy of propane's error
// types, so the module throws only std::runtime_error.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <typeinfo>

#include "graph/graph.h"
#include "kernels/matrix.h"

namespace propane::gpu {

// Fills `rows` from a parameter's `first_row` on; a vector is one row.
using ReadRows =
    std::function<void(const graph::Parameter&, int64_t first_row, const kernels::Matrix& rows)>;

// Tokens that continue a sequence in the graph's caches.
struct Run {
  std::span<const int32_t> tokens;
  int64_t position = 0;
  int64_t start = 0;  // The sequence starts at this one of each head's `slots`.
  int64_t slots = 0;
  std::span<const kernels::Matrix> caches;  // Each starts a page, and has a row for each slot.
};

struct Fit {
  std::optional<std::string> unsupported;  // The first op that the device cannot run.
  uint64_t memory_bytes = 0;               // For its copy of the weights, and for activations.
};

// A graph that only fills its caches, with its weights on a device.
class Program {
 public:
  virtual ~Program() = default;
  // Writes to the caches where they lie, and returns when the device is done. Returns false if a
  // value overflowed.
  virtual bool run(const Run& run) = 0;
};

class Device {
 public:
  virtual ~Device() = default;
  [[nodiscard]] virtual std::string name() const = 0;
  // Reads no weights, and of the caches only their shapes.
  [[nodiscard]] virtual Fit fit(const graph::Graph& graph, const Run& largest) const = 0;
  // `graph` must outlive the program.
  [[nodiscard]] virtual std::unique_ptr<Program> load(const graph::Graph& graph,
                                                      ReadRows read) const = 0;
};

struct Module {
  // Its name lists the ops, which tells a module that was built for another graph.
  const std::type_info& op = typeid(graph::Op);
  // An empty name stands for the first GPU. `threads` are for a device that is the CPU.
  std::unique_ptr<Device> (*open)(const std::string& name, int threads);
};

// This names the module's one symbol, a Module. Its number changes whenever this file's types do.
inline constexpr const char* kSymbol = "propane_gpu_1";

}  // namespace propane::gpu
