// Where each value of a graph lives, on the host and on the engine, as a schedule is written.
// Asking for a value where it is not yet adds the step that takes it there.
#pragma once

#include <map>

#include "compiler/placement.h"
#include "compiler/schedule.h"

namespace propane::compiler {

class Storage {
 public:
  Storage(const graph::Graph& graph, const Placement& placement, const Options& options,
          Schedule& schedule)
      : graph_(graph),
        placement_(placement),
        operands_(operand_type(options.precision)),
        frozen_dtype_(options.frozen_dtype),
        quantizes_(options.baking.quantize != Quantize::kNone),
        scaling_(options.scaling),
        schedule_(schedule) {}

  // For reading.
  View on_host(graph::ValueId id);
  View gemm_operand(graph::ValueId id);
  int on_engine(graph::ValueId id);

  // For writing. A weight's gradient goes straight to its place, and so do a part of a Concat
  // and the value that an AddChannels adds to.
  View place_on_host(graph::ValueId id);
  // Gives `id` the memory of `spent` if that is on the host and has no reader but one.
  bool take_over(graph::ValueId id, graph::ValueId spent);
  int place_on_engine(graph::ValueId id);
  void alias(graph::ValueId id, const View& view) { host_[id] = view; }

  int add_surface(const Shape& shape, bool lasting);
  int mask(const Shape& shape);
  int bounds(const Shape& shape, const std::vector<graph::ValueId>& weights);

 private:
  [[nodiscard]] DType dtype_of(graph::ValueId id) const;
  [[nodiscard]] View layout(graph::ValueId id, Space space, int64_t offset, DType dtype) const;
  View add_buffer(graph::ValueId id, DType dtype);
  View place_frozen(graph::ValueId id);
  int mirror_of(graph::ValueId id, bool on_engine);

  const graph::Graph& graph_;
  const Placement& placement_;
  DType operands_, frozen_dtype_;
  bool quantizes_;
  bool scaling_;
  Schedule& schedule_;
  std::map<graph::ValueId, View> host_, narrowed_;
  std::map<graph::ValueId, int> surfaces_;
  std::map<int64_t, int64_t> written_;  // Stretches of the gradient, from start to end.
};

}  // namespace propane::compiler
