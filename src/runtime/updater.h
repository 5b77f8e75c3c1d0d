// Sweeps over the parameters, which keep the weights' working copies up to date as they go.
#pragma once

#include <span>
#include <vector>

#include "graph/parameter.h"
#include "kernels/optimizer.h"
#include "runtime/frozen_weights.h"
#include "runtime/workspace.h"

namespace propane::runtime {

class Updater {
 public:
  Updater(const std::vector<graph::Parameter>& parameters, const compiler::Schedule& schedule,
          const Workspace& workspace);

  // Once, before refresh(). The first `filled_bytes` of the host's copies are there already.
  void load_frozen(const std::vector<graph::Parameter>& frozen, const ReadFrozen& read,
                   int64_t filled_bytes = 0);
  // Writes the working copies from the master weights.
  void refresh();
  // `largest` counts only the gradients that were made in fp16.
  [[nodiscard]] kernels::Magnitudes measure_gradients() const;
  // Vectors take no weight decay.
  void apply(kernels::AdamW update, std::span<float> first_moments,
             std::span<float> second_moments);

 private:
  // A stretch of the parameter vector that is treated alike.
  struct Segment {
    int64_t offset, rows, cols;
    bool decays;
    int mirror;  // Or -1.
    bool from_engine = false;
  };
  void write_bounds() const;

  const compiler::Schedule& schedule_;
  const Workspace& workspace_;
  std::vector<Segment> segments_;
  std::vector<float> largest_;  // Of each mirror's master weights.
};

}  // namespace propane::runtime
