#include "runtime/memory_need.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "base/buffer.h"
#include "base/error.h"
#include "compiler/baking.h"
#include "compiler/pipeline.h"
#include "compiler/memory.h"
#include "engine/emu/emulator.h"
#include "engine/emu/scratch_estimate.h"
#include "mil/parser.h"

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

uint64_t with_emulator(uint64_t need, const compiler::Schedule& schedule,
                       const engine::Engine* engine) {
  if (dynamic_cast<const engine::Emulator*>(engine) == nullptr) return need;
  uint64_t scratch = 0;  // All programs share it.
  for (const compiler::Program& program : schedule.programs) {
    const mil::Program parsed = mil::parse(program.files.text);
    scratch = std::max(scratch, engine::emu::estimate_scratch_bytes(parsed.functions.at(0)));
  }
  // The emulator refuses a program that takes over half of the memory.
  return scratch + std::max(need, scratch);
}

uint64_t unspent_memory_bytes() {
  rlimit limit{};
  uint64_t pages = 0;  // Libraries and mapped files count against `ulimit -v` too.
  std::ifstream("/proc/self/statm") >> pages;
  const uint64_t spent = pages * sysconf(_SC_PAGESIZE);
  if (getrlimit(RLIMIT_AS, &limit) != 0) return usable_memory_bytes();
  return std::min<uint64_t>(usable_memory_bytes(),
                            std::max<uint64_t>(limit.rlim_cur, spent) - spent);
}

compiler::Schedule compile_to_fit(const graph::Model& model, const compiler::Options& options,
                                  uint64_t have, const engine::Engine* engine) {
  const auto need_of = [&](const compiler::Schedule& schedule) {
    return with_emulator(memory_need_bytes(model, schedule), schedule, engine);
  };
  compiler::Schedule schedule = compiler::compile(model, options);
  const uint64_t need = need_of(schedule);
  if (need <= have) return schedule;

  std::string remedies;
  const auto offer = [&](std::string_view flags, uint64_t then) {
    if (then < need - need / 20)
      remedies += fmt::format("{} (about {:.2f} GB), ", flags, gigabytes(then));
  };
  const auto offer_with = [&](std::string_view flags, const auto& change) {
    compiler::Options changed = options;
    change(changed);
    offer(flags, need_of(compiler::compile(model, changed)));
  };
  if (options.goal == compiler::Goal::kGradients) {
    // A frozen weight takes at most 4 of the 16 bytes of a trained one.
    if (model.frozen().empty())
      offer("--lora-rank 8", need - 12 * total_elements(model.parameters()));
    offer_with("--recompute", [](compiler::Options& o) { o.recompute = true; });
  }
  if (!schedule.programs.empty()) {
    offer_with("--device cpu", [](compiler::Options& o) {
      o.plan = compiler::Plan::kHost;
      o.block_plans.clear();
      o.baking.on = false;
    });
  }
  offer_with("--batch-size 1", [](compiler::Options& o) { o.rows = 1; });
  const int64_t shorter = ceil_div(options.seq, 4);
  offer_with(fmt::format("--seq-len {}", shorter), [&](compiler::Options& o) { o.seq = shorter; });
  throw Error("this run needs {:.2f} GB of memory and may have {:.2f}; try {}{}a smaller model",
              gigabytes(need), gigabytes(have), remedies, remedies.empty() ? "" : "or ");
}

}  // namespace propane::runtime
