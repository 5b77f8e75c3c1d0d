#include "device/memory_need.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "base/buffer.h"
#include "compiler/summary.h"
#include "engine/emu/scratch_estimate.h"

namespace propane::device {

uint64_t memory_need(const graph::Model& model, const compiler::Schedule& schedule,
                     const Target& target, int64_t executables) {
  uint64_t loading = 0, emulator = 0;  // Each is needed for one program at a time.
  for (const auto& [name, files] : schedule.programs) {
    loading = std::max(loading, files.weight_file_bytes());
    if (!target.emulated) continue;
    emulator = std::max(emulator, engine::emu::estimate_scratch_bytes(files.tree->functions.at(0)));
  }
  const compiler::Summary summary = summarize(schedule);
  // Training keeps a gradient and two moments beside each weight.
  const uint64_t need =
      (schedule.trains() ? 4 : 1) * sizeof(float) * total_elements(model.parameters()) +
      summary.copy_bytes + executables * (summary.scratch_bytes + summary.baked_bytes) + loading;
  // The emulator refuses a program that takes over half of the memory.
  return emulator + std::max(need, emulator);
}

std::optional<Refusal> find_weights_refusal(const graph::Model& model, const Target& target) {
  const double least = 2 * (static_cast<double>(total_elements(model.parameters())) +
                            static_cast<double>(total_elements(model.frozen())));
  if (least <= static_cast<double>(target.memory_bytes)) return std::nullopt;
  return Refusal(
      fmt::format(
          "this model needs {:.1f} GB of memory for its weights alone, even frozen in 16 bits, and "
          "may have {:.1f}",
          least / 1e9, gigabytes(target.memory_bytes)),
      {{{}, "a smaller model"}});
}

std::optional<Refusal> find_memory_refusal(const graph::Model& model,
                                           const compiler::Schedule& schedule,
                                           const Target& target) {
  const uint64_t need = memory_need(model, schedule, target);
  if (need <= target.memory_bytes) return std::nullopt;

  std::vector<Remedy> ways;
  const auto offer = [&](Setting setting, const std::string& value, uint64_t then) {
    if (then >= need - need / 20) return;
    ways.push_back({setting, fmt::format("{}{}(about {:.2f} GB)", value, value.empty() ? "" : " ",
                                         gigabytes(then))});
  };
  const compiler::Request& request = schedule.decisions.request;
  const auto need_with = [&](auto compiler::Request::* member, auto value) {
    compiler::Request changed = request;
    changed.*member = value;
    return memory_need(model, compile(model, decide(model, changed, target)), target);
  };
  if (schedule.trains()) {
    // A frozen weight takes at most 4 of the 16 bytes of a trained one.
    if (model.frozen().empty())
      offer(Setting::kLoraRank, "8", need - 12 * total_elements(model.parameters()));
    offer(Setting::kRecompute, "", need_with(&compiler::Request::recompute, true));
  }
  if (!schedule.programs.empty()) {
    offer(Setting::kDevice, "cpu",
          memory_need(model, compile(model, decide(model, request, {})), {}));
  }
  offer(Setting::kBatchSize, "1", need_with(&compiler::Request::rows, 1));
  const int64_t shorter = ceil_div(request.seq, 4);
  offer(Setting::kSequenceLength, std::to_string(shorter),
        need_with(&compiler::Request::seq, shorter));
  ways.push_back({{}, "a smaller model"});
  return Refusal(fmt::format("this run needs {:.2f} GB of memory and may have {:.2f}",
                             gigabytes(need), gigabytes(target.memory_bytes)),
                 ways);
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

}  // namespace propane::device
