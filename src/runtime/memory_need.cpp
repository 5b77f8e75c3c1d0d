#include "runtime/memory_need.h"

#include <algorithm>

#include "base/buffer.h"
#include "base/error.h"
#include "compiler/baking.h"
#include "compiler/compile.h"
#include "compiler/memory.h"

namespace propane::runtime {
namespace {

double gigabytes(uint64_t bytes) { return static_cast<double>(bytes) / 1e9; }

}  // namespace

uint64_t memory_need_bytes(const graph::Model& model, const compiler::Schedule& schedule) {
  // Training keeps a gradient and two moments beside each weight.
  const uint64_t copies = schedule.forward_steps < schedule.steps.size() ? 4 : 1;
  uint64_t loading = 0;  // The host holds one weight file at a time.
  for (const compiler::Program& program : schedule.programs)
    loading = std::max(loading, program.files.weight_file_bytes());
  return copies * sizeof(float) * total_elements(model.parameters()) +
         compiler::planned_bytes(schedule) + compiler::baked_bytes(schedule) + loading;
}

compiler::Schedule compile_to_fit(const graph::Model& model, const compiler::Options& options) {
  compiler::Schedule schedule = compiler::compile(model, options);
  const uint64_t need = memory_need_bytes(model, schedule), have = usable_memory_bytes();
  if (need <= have) return schedule;

  std::string remedies;
  const auto offer = [&](std::string_view flags, uint64_t then) {
    if (then < need - need / 20)
      remedies += fmt::format("{} (about {:.1f} GB), ", flags, gigabytes(then));
  };
  const auto offer_with = [&](std::string_view flags, const auto& change) {
    compiler::Options changed = options;
    change(changed);
    offer(flags, memory_need_bytes(model, compiler::compile(model, changed)));
  };
  if (options.goal == compiler::Goal::kGradients) {
    // A frozen weight takes at most 4 of the 16 bytes of a trained one.
    if (model.frozen().empty())
      offer("--lora-rank 8", need - 12 * total_elements(model.parameters()));
    offer_with("--recompute", [](compiler::Options& o) { o.recompute = true; });
  }
  offer_with("--batch-size 1", [](compiler::Options& o) { o.rows = 1; });
  const int64_t shorter = ceil_div(options.seq, 4);
  offer_with(fmt::format("--seq-len {}", shorter), [&](compiler::Options& o) { o.seq = shorter; });
  throw Error("this run needs {:.1f} GB of memory and may have {:.1f}; try {}{}a smaller model",
              gigabytes(need), gigabytes(have), remedies, remedies.empty() ? "" : "or ");
}

}  // namespace propane::runtime
