#include "compiler/tiling.h"

#include <limits>

#include "base/error.h"
#include "compiler/summary.h"

namespace propane::compiler {

Tiling choose_tiling(const graph::Model& model, const Options& options, Tiling largest,
                     const CompileWith& compile) {
  const graph::Model sample = model.abridged();
  const int head = sample.calls().back().block;
  const auto predicted_ms = [&](Tiling tiling, bool of_head) {
    Options fused{
        .rows = options.rows, .seq = options.seq, .chip = options.chip, .scaling = options.scaling};
    fused.block_plans.assign(sample.blocks().size(), of_head ? Plan::kHost : Plan::kFused);
    fused.block_plans[head] = of_head ? Plan::kFused : Plan::kHost;
    try {
      return static_cast<double>(ceil_div(options.rows, tiling.rows)) *
             predict_ms(compile(sample, fused, tiling), *options.chip);
    } catch (const Error&) {
      // A block that is too large for the chip may be on the host, beside others that are not.
      return std::numeric_limits<double>::infinity();
    }
  };
  Tiling best = largest;
  const auto try_each = [&](const std::vector<Tiling>& others, bool of_head) {
    if (others.empty()) return;
    double least = predicted_ms(best, of_head);
    for (const Tiling& other : others) {
      // More passes and tiles cost the host something too, which the model does not see.
      constexpr double kWorthIt = 0.99;
      const double ms = predicted_ms(other, of_head);
      if (ms >= kWorthIt * least) continue;
      best = other;
      least = ms;
    }
  };

  std::vector<Tiling> others;
  const int64_t fewest = ceil_div(options.rows, largest.rows);
  for (const int64_t passes : {fewest + 1, fewest + 2, 2 * fewest + 2}) {
    const int64_t rows = ceil_div(options.rows, passes);
    if (rows < (others.empty() ? largest : others.back()).rows) others.push_back({rows});
  }
  try_each(others, false);

  others.clear();
  const graph::Graph& classifier = sample.blocks()[head].graph;
  const int64_t words = classifier.shape(classifier.result).cols();
  // Going backward, each tile takes two of a program's inputs.
  for (int64_t tiles = ceil_div(words, options.chip->max_extent) + 1;
       tiles < target::kMaxPorts / 2 && words / tiles >= target::kFastContraction; ++tiles) {
    others.push_back({best.rows, round_up(ceil_div(words, tiles), 64)});
  }
  try_each(others, true);
  return best;
}

}  // namespace propane::compiler
