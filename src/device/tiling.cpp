#include "device/tiling.h"

#include <limits>

#include "compiler/summary.h"

namespace propane::device {

using compiler::Decisions;
using compiler::Plan;

void choose_tiling(const graph::Model& model, Decisions& decisions) {
  const graph::Model sample = model.abridged();
  const compiler::Request& request = decisions.request;
  // One block at a time is on the engine, since one that is too large for the chip may be on the
  // host.
  Decisions best{{.rows = request.rows, .seq = request.seq, .scaling = request.scaling},
                 decisions.chip,
                 Plan::kFused,
                 Plan::kHost,
                 decisions.micro_batch};
  const auto predicted_ms = [&](const Decisions& each) {
    return find_refusal(sample, each) ? std::numeric_limits<double>::infinity()
                                      : predict_ms(compile(sample, each));
  };
  const auto try_each = [&](const std::vector<int64_t>& values, int64_t& size) {
    if (values.empty()) return;
    double least = predicted_ms(best);
    for (const int64_t value : values) {
      // More micro-batches and tiles cost the host something too, which the model does not see.
      constexpr double kWorthIt = 0.99;
      const int64_t before = std::exchange(size, value);
      const double ms = predicted_ms(best);
      if (ms < kWorthIt * least) {
        least = ms;
      } else {
        size = before;
      }
    }
  };

  std::vector<int64_t> rows;
  const int64_t fewest = ceil_div(request.rows, best.micro_batch.rows);
  for (const int64_t count : {fewest + 1, fewest + 2, 2 * fewest + 2}) {
    const int64_t each = ceil_div(request.rows, count);
    if (each < (rows.empty() ? best.micro_batch.rows : rows.back())) rows.push_back(each);
  }
  try_each(rows, best.micro_batch.rows);

  std::swap(best.layers, best.head);
  std::vector<int64_t> tiles;
  const int64_t words = model.vocabulary();
  // Going backward, each tile takes two of a program's inputs.
  for (int64_t count = ceil_div(words, best.chip->max_extent) + 1;
       count < target::kMaxPorts / 2 && words / count >= target::kFastContraction; ++count) {
    tiles.push_back(round_up(ceil_div(words, count), 64));
  }
  try_each(tiles, best.vocabulary_tile);
  decisions.micro_batch = best.micro_batch;
  decisions.vocabulary_tile = best.vocabulary_tile;
}

}  // namespace propane::device
